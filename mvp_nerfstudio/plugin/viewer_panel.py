"""The method's part of the viewer, as the pipeline and the trainer speak to it. Without a viewer it does nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nerfstudio.viewer.viewer import Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.plugin.checkpoints import FOLDER, latest_step
from mvp_nerfstudio.plugin.viewer import commands, stock
from mvp_nerfstudio.plugin.viewer.access import admit_only_the_own_page
from mvp_nerfstudio.plugin.viewer.status import Status, finished
from mvp_nerfstudio.plugin.viewer.tour import Tour
from mvp_nerfstudio.report import watching
from mvp_nerfstudio.settings import LIMITS


class InputsPanel(ViewerControl):
    def __init__(self) -> None:
        super().__init__()
        # nerfstudio makes the pipeline, and so this, before it starts the viewer's server.
        admit_only_the_own_page()
        # The view count that the user asked for, until the trainer has dealt with it.
        self.request: int | None = None
        self._groups: list[list[tuple[str, Cameras]]] = []
        self._status: Status | None = None
        self._predict_again: Any = None

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        gui, controls, run_dir = self.viser_server.gui, viewer.control_panel, viewer.log_filename.parent
        self._status = Status(viewer)
        with stock.tab(self.viser_server, "Control"), gui.add_folder("Network inputs", order=0):
            self._views = gui.add_text("Views", "", disabled=True)
            self._tour = Tour(viewer)
            if getattr(viewer.trainer, "predicts_on_request", False):
                self._offer_to_predict(len(viewer.pipeline.datamanager.train_dataset))
        commands.offer_export(viewer, run_dir / "config.yml")
        commands.quote_render_command(viewer, run_dir / "config.yml")
        commands.loop_camera_paths(viewer)
        viewer.pipeline.model.viewer_shows_depth = lambda: (
            controls.output_render == "depth" or (controls.split and controls.split_output_render == "depth")
        )
        if viewer.trainer is None:
            record, step = viewer.pipeline.record, latest_step(run_dir / FOLDER) or 0
            self.say(finished(record) if "seconds" in record else f"Saved at step {step:,}")
            viewer.update_step(step)
            controls._train_speed.set_hidden(True)
            controls._train_util.set_hidden(True)
        else:
            self.say("Starting")
        self._show_splat()

    def _offer_to_predict(self, photos: int) -> None:
        gui, (fewest, most) = self.viser_server.gui, LIMITS["num_views"]
        most = max(fewest, min(most, photos))
        self._count = gui.add_number("New view count", most, min=fewest, max=most, step=1, hint=f"{fewest} to {most}")
        self._predict_again = gui.add_button("Predict again", disabled=True, hint="Replaces the splat, on disk too.")

        @self._predict_again.on_click
        def _(event: object) -> None:
            # A second click may be on its way before the button has turned grey.
            if not self._predict_again.disabled:
                self._predict_again.disabled = True
                self.request = self._count.value = min(max(int(self._count.value), fewest), most)

    def show(self, groups: list[list[tuple[str, Cameras]]]) -> None:
        """A new splat's inputs, group by group."""
        self._groups = groups
        if self._status is not None:
            self._show_splat()

    def _show_splat(self) -> None:
        pipeline, count = self.viewer.pipeline, sum(map(len, self._groups))
        self._views.value = f"{count} in {len(self._groups)} groups" if count else "none yet"
        if count and self._predict_again is not None:
            self._count.value = count
        frames = {id(camera): frame for frame, camera in enumerate(pipeline.datamanager.train_dataset.capture.cameras)}
        groups = [[frames[id(camera)] for _, camera in group] for group in self._groups]
        self._tour.show(groups, pipeline.model.subject())

    def say(self, text: str) -> None:
        if self._status is not None:
            self._status.say(text)

    def advance(self, doing: str, share: float, step: int) -> None:
        if self._status is not None:
            self._status.advance(doing, share, step)

    def notify(self, title: str, text: str) -> None:
        if self._status is not None:
            for client in self.viser_server.get_clients().values():
                client.add_notification(title, text, color="red")

    @contextmanager
    def busy(self, doing: str) -> Iterator[None]:
        """While a splat is being made, which answers any request. Shows the progress of each phase."""
        if (status := self._status) is None:
            yield
            return

        def watch(phase: str, share: float | None) -> None:
            if share is None:
                status.say(doing)
            else:
                status.advance(f"{doing}. {phase}", share)

        before = status.text
        status.say(doing)
        try:
            with watching(watch):
                yield
        finally:
            status.say(before)
            self.request, self._predict_again.disabled = None, False

    @contextmanager
    def pausable(self) -> Iterator[None]:
        if self._status is not None:
            self._status.allow_pausing(True)
        try:
            yield
        finally:
            if self._status is not None:
                self._status.allow_pausing(False)
