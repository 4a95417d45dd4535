"""One web page that holds a splat, and shows it with the SuperSplat viewer."""

import base64
import html
import io
import json
import math
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from jaxtyping import Float
from PIL import Image
from torch import Tensor

from mvp_nerfstudio.capture.frames import Photo
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.splat.formats.spz import HALF_TURN

# The browser fetches the viewer, and runs it only if it is these very bytes.
VIEWER = "@playcanvas/supersplat-viewer@1.44.0"
VIEWER_URL = f"https://cdn.jsdelivr.net/npm/{VIEWER}/public"
SCRIPT_HASH = "sha256-IdCJhSEaKOw8nU9v6RsFGUX8PQ03AFTPAT3iKCw9Efw="
STYLE_HASH = "sha256-NBsdPq8g9QN7ldTU87wq4SLPPdVdHadYJwBd5cku7yY="


@dataclass(frozen=True)
class Opening:
    """How a page opens, in the axes of a .ply file."""

    camera: Cameras
    """Level, and aimed at the target."""
    target: Float[Tensor, "3"]
    """What it orbits."""
    background: Float[Tensor, "3"]
    picture: Float[Tensor, "3 height width"]
    """What the camera sees. It shows until the viewer is ready, and wherever that cannot run."""
    title: str


def _settings(opening: Opening) -> dict[str, object]:
    camera = opening.camera
    position, target = (HALF_TURN.points(point).tolist() for point in (camera.centres, opening.target))
    degrees = math.degrees(2 * math.atan(max(camera.height, camera.width) / 2 / float(camera.intrinsics[0])))
    return {
        "version": 2,
        "tonemapping": "none",
        "highPrecisionRendering": False,
        "background": {"color": opening.background.tolist()},
        "postEffectSettings": {
            effect: {"enabled": False} for effect in ("sharpness", "bloom", "grading", "vignette", "fringing")
        },
        "cameras": [{"initial": {"position": position, "target": target, "fov": degrees}}],
        "animTracks": [],
        "annotations": [],
        "startMode": "default",
    }


def encode(spz: bytes, opening: Opening) -> bytes:
    """`spz` is in the specification's axes."""
    Image.fromarray(Photo.of(opening.picture).pixels.permute(1, 2, 0).cpu().numpy()).save(jpeg := io.BytesIO(), "JPEG")
    page = Template(files(__package__).joinpath("page.html").read_text("utf8")).substitute(
        title=html.escape(opening.title),
        viewer=VIEWER_URL,
        script_hash=SCRIPT_HASH,
        style_hash=STYLE_HASH,
        settings=json.dumps(_settings(opening)),
        picture=base64.b64encode(jpeg.getvalue()).decode(),
        splat=base64.b64encode(spz).decode(),
    )
    return page.encode(errors="replace")
