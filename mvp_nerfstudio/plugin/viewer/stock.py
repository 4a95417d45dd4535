"""Finding nerfstudio's own controls, of which it keeps no handles. nerfstudio pins the viser whose fields are read."""

from typing import Any

import viser


def children(container: Any) -> list[Any]:
    return list(container._children.values())


def tab(server: viser.ViserServer, label: str) -> viser.GuiTabHandle:
    root = server.gui._container_handle_from_id["root"]
    group = next(each for each in children(root) if isinstance(each, viser.GuiTabGroupHandle))
    return group._tabs[group._labels.index(label)]


def control(container: Any, label: str) -> Any:
    return next(each for each in children(container) if hasattr(each, "_impl") and each._impl.label == label)


def open_texts(client: viser.ClientHandle) -> list[viser.GuiMarkdownHandle]:
    """The texts of the dialogues that are open in a browser."""
    containers = client.gui._container_handle_from_id.values()
    return [each for box in containers for each in children(box) if isinstance(each, viser.GuiMarkdownHandle)]
