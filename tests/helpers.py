import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.geometry.rotations import Similarity, quat_to_matrix
from mvp_nerfstudio.predictors import MVPNetwork

GOLDEN = Path(__file__).parent / "network" / "golden"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def random_similarity(seed, scale=3.7):
    values = torch.randn(7, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return Similarity(quat_to_matrix(values[:4]), values[4:] * scale, scale)


def tilted_camera(height=45, width=70):
    pose = torch.eye(4)
    pose[:3, :3] = quat_to_matrix(torch.tensor([1.0, 0.1, -0.05, 0.2]))
    pose[:3, 3] = torch.tensor([0.1, 0.3, -2.5])
    return Cameras(torch.tensor([50.0, 54.0, width / 2 + 2, height / 2 - 1]), pose, height, width)


def random_splat(count, sh_degree=1, seed=0):
    torch.manual_seed(seed)
    return Splat(
        means=torch.randn(count, 3) * 1.2,
        quats=torch.randn(count, 4),
        log_scales=torch.randn(count, 3) * 0.7 - 2.5,
        opacity_logits=torch.randn(count) * 3,
        color_dc=torch.randn(count, 3),
        color_rest=torch.randn(count, (sh_degree + 1) ** 2 - 1, 3) * 0.4,
    )


def random_gaussians(count):
    splat = random_splat(count)
    return Gaussians(splat.means, splat.quats, splat.log_scales, torch.randn(count, 4, 3), torch.randn(count, 9) * 3)


def relative_error(ours, reference):
    return float((ours.detach().double() - reference.detach()).norm() / reference.detach().double().norm())


def golden_weights(config):
    """The made-up weights that the golden outputs were computed with."""
    with torch.device("meta"):
        shapes = {name: tuple(tensor.shape) for name, tensor in MVPNetwork(config).state_dict().items()}
    weights = {}
    for name, shape in shapes.items():
        z = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        z = 0.1 * z if name.endswith("bias") else 1 + 0.1 * z if len(shape) == 1 else z / np.sqrt(np.prod(shape[1:]))
        weights[name] = torch.from_numpy(z).float()
    return weights


def golden_network(config):
    network = MVPNetwork(config)
    network.load_state_dict(golden_weights(config))
    return network


def golden_inputs(name="narrow"):
    golden = {key: torch.from_numpy(value) for key, value in np.load(GOLDEN / f"{name}_8x64x96.npz").items()}
    return golden, (golden["images"].permute(0, 3, 1, 2) / 255, golden["intrinsics"], golden["camera_to_world"])


def golden_error(network, name, precision):
    golden, inputs = golden_inputs(name)
    gaussians = network.predict(*inputs, precision=precision, canonicalize=False).to("cpu")[golden["index"].long()]
    return max(relative_error(tensor, golden[field]) for field, tensor in gaussians.tensors().items())


def read_ply(path):
    """A reader of the 3DGS layout that shares nothing with the product's writer."""
    header, body = Path(path).read_bytes().split(b"end_header\n", 1)
    names = [line.split()[2] for line in header.decode().splitlines() if line.startswith("property float")]
    table = torch.from_numpy(np.frombuffer(body, "<f4").reshape(-1, len(names)).copy())
    assert f"element vertex {len(table)}\n" in header.decode()

    def columns(*prefixes):
        return table[:, [index for index, name in enumerate(names) if name.startswith(prefixes)]]

    rest = columns("f_rest_").unflatten(1, (3, -1)).mT
    return Splat(
        columns("x", "y", "z"), columns("rot_"), columns("scale_"), columns("opacity")[:, 0], columns("f_dc_"), rest
    )


def read_splat(path):
    """Any format, through GaussForge."""
    if (kind := path.suffix[1:].lower()) == "ply":
        return read_ply(path)
    converted = pytest.importorskip("gaussforge").GaussForge().convert(path.read_bytes(), kind, "ply")
    path.with_suffix(".read").write_bytes(converted["data"])
    splat = read_ply(path.with_suffix(".read"))
    # It leaves an .spz file in that format's axes.
    half_turn = Similarity(torch.diag(torch.tensor([1.0, -1, -1])).double(), torch.zeros(3).double(), 1.0)
    return splat.moved(half_turn) if kind == "spz" else splat
