"""The commands that the Export and Render tabs give to paste into a shell."""

import re
import shlex
from pathlib import Path
from typing import Any

import viser
from nerfstudio.viewer.export_panel import get_crop_string
from nerfstudio.viewer.viewer import Viewer

from mvp_nerfstudio.plugin.model import NOT_EXPORTABLE, RawModel
from mvp_nerfstudio.plugin.viewer import stock
from mvp_nerfstudio.report import printable

FORMATS = {"Web page (.html)": ".html", "Small (.spz)": ".spz", "Smallest (.sog)": ".sog", "Exact (.ply)": ".ply"}


def _to_paste(*words: object) -> str:
    """As a block of markdown that nothing in a path can end."""
    command = printable(shlex.join(map(str, words)))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    return f"Run this in a terminal:\n\n{fence}\n{command}\n{fence}"


def _show(client: viser.ClientHandle, markdown: str) -> None:
    with client.gui.add_modal("Export") as modal:
        client.gui.add_markdown(markdown)
        client.gui.add_button("Close").on_click(lambda _: modal.close())


def offer_export(viewer: Viewer, config: Path) -> None:
    """In place of nerfstudio's tab, which knows one format and does not quote paths."""
    gui, tab, controls = viewer.viser_server.gui, stock.tab(viewer.viser_server, "Export"), viewer.control_panel
    for child in stock.children(tab):
        child.remove()
    with tab:
        if isinstance(viewer.pipeline.model, RawModel):
            gui.add_markdown(NOT_EXPORTABLE)
            return
        gui.add_markdown("<small>Exports the last saved splat, within the crop box if that is on.</small>")
        kind, name = gui.add_dropdown("Format", list(FORMATS)), gui.add_text("File name", "scene")
        subject = gui.add_checkbox("Subject only", False, hint="Keep only what the cameras look at.")
        button = gui.add_button("Generate Command", icon=viser.Icon.TERMINAL_2)

    @button.on_click
    def _(event: Any) -> None:
        crop = get_crop_string(controls.crop_obb, controls.crop_viewport).replace("_", "-").split()
        crop += ["--subject"] if subject.value else []
        output = Path(name.value.removesuffix(FORMATS[kind.value]) + FORMATS[kind.value])
        _show(event.client, _to_paste("ns-mvp", "export", "--load-config", config, "--output", output, *crop))


def loop_camera_paths(viewer: Viewer) -> None:
    """By default. With today's NumPy, nerfstudio's splines fail on an open path while it has just two keyframes."""
    stock.control(stock.tab(viewer.viser_server, "Render"), "Loop").value = True


def quote_render_command(viewer: Viewer, config: Path) -> None:
    """nerfstudio's button saves the camera path, and shows a command whose paths are bare. This rewrites that text."""
    tab = stock.tab(viewer.viser_server, "Render")
    name, folder = stock.control(tab, "Render name"), viewer.datapath

    @stock.control(tab, "Generate Command").on_click
    def _(event: Any) -> None:
        path, video = (
            folder.absolute() / "camera_paths" / f"{name.value}.json",
            f"renders/{folder.name}/{name.value}.mp4",
        )
        options = "--load-config", config, "--camera-path-filename", path, "--output-path", video
        for text in stock.open_texts(event.client):
            if "ns-render camera-path" in text.content:
                text.content = _to_paste("ns-render", "camera-path", *options)
