"""What the run is doing and how far it is, with the buttons that pause it."""

import time
from typing import Any

import viser
from nerfstudio.viewer.viewer import Viewer

SECONDS_BETWEEN_UPDATES = 0.5


def finished(record: dict[str, Any]) -> str:
    return f"Finished: {record['gaussians']:,} Gaussians after {record['steps']:,} steps"


class Status:
    def __init__(self, viewer: Viewer) -> None:
        self._viewer, gui = viewer, viewer.viser_server.gui
        self.text, self._doing, self._updated, self._pausable = "", "", 0.0, False
        # nerfstudio's two buttons both toggle, so they get out of step with the run, and with a second click.
        viewer.pause_train.visible = viewer.resume_train.visible = False
        top = viewer.pause_train.order
        self._line = gui.add_markdown("", order=top - 0.2)
        self._bar = gui.add_progress_bar(0, visible=False, order=top - 0.1)
        self._pause = gui.add_button("Pause", icon=viser.Icon.PLAYER_PAUSE_FILLED, visible=False, order=top)
        self._resume = gui.add_button("Resume", icon=viser.Icon.PLAYER_PLAY_FILLED, visible=False, order=top)
        self._pause.on_click(lambda _: self._set_state("paused"))
        self._resume.on_click(lambda _: self._set_state("training"))

    def say(self, text: str, share: float | None = None) -> None:
        """The page runs `text` as markdown with scripts, so it must hold nothing of the user's."""
        self.text, self._doing, self._line.content = text, "", f"**{text}**"
        self._bar.value, self._bar.visible = 100 * (share or 0), share is not None

    def advance(self, doing: str, share: float, step: int | None = None) -> None:
        """May be called at every step."""
        if doing != self._doing or time.monotonic() - self._updated > SECONDS_BETWEEN_UPDATES:
            self.say(f"{doing}: {int(100 * share)} %", share)
            self._doing, self._updated = doing, time.monotonic()
            if step is not None:
                self._viewer.update_step(step)

    def allow_pausing(self, allowed: bool) -> None:
        self._pausable = allowed
        self._show_buttons()

    def _set_state(self, state: str) -> None:
        if self._pausable:
            self._viewer.trainer.training_state = state
        self._show_buttons()

    def _show_buttons(self) -> None:
        paused = self._viewer.trainer.training_state == "paused"
        self._pause.visible, self._resume.visible = self._pausable and not paused, self._pausable and paused
