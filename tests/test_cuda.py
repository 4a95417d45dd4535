"""What only a GPU can show. The goldens, the renderer and the kernels are tested on it beside their CPU tests."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mvp_nerfstudio import MVPNetwork, reconstruct
from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.kernels import graphs
from mvp_nerfstudio.network import ops
from mvp_nerfstudio.network.config import PRESETS
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.render import render
from mvp_nerfstudio.training.loop import Training
from mvp_nerfstudio.training.procedural import Scene, orbit
from mvp_nerfstudio.training.start import fresh_network
from tests.helpers import golden_error, golden_network, needs_gpu, relative_error
from tests.training import small

pytestmark = needs_gpu
CAMERAS = orbit(15, 240, 320, degrees=120)
HELD_OUT = [2, 7, 12]
TRAINING = [frame for frame in range(15) if frame not in HELD_OUT]


@pytest.fixture(scope="module")
def images():
    scene = Scene()
    return torch.stack([scene.photograph(CAMERAS[frame]) for frame in range(15)])


def reconstructed(images, device, **options):
    given = images[TRAINING].to(device), CAMERAS.intrinsics[TRAINING], CAMERAS.camera_to_world[TRAINING]
    splat = reconstruct(*given, weights="packaged", device=device, **options).splat
    assert splat.means.device.type == device
    return splat


def score(splat, images):
    return sum(psnr(render(splat, CAMERAS[frame]).over(0.0).cpu(), images[frame]) for frame in HELD_OUT) / len(HELD_OUT)


def test_reconstruct_scores_as_on_the_cpu(images):
    equal = {"max_gaussians": 40_000, "sh_degree": 1, "steps": 200}
    on_cpu, on_gpu = (score(reconstructed(images, device, **equal), images) for device in ("cpu", "cuda"))
    assert on_gpu == pytest.approx(on_cpu, abs=0.3) and on_gpu > 27


class LargestOnHost(TorchDispatchMode):
    """Notes each operation that leaves more on the host than a few cameras would."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not tensor.is_cuda and tensor.numel() > 2000:
                self.found.add((str(function), tuple(tensor.shape)))
        return result


def test_no_stage_falls_back_to_the_cpu(images):
    network, on_gpu = MVPNetwork.from_pretrained("packaged"), images.cuda()
    with LargestOnHost() as mode:
        reconstruct(on_gpu, CAMERAS.intrinsics, CAMERAS.camera_to_world, weights=network, steps=20)
    assert not mode.found


def test_refinement_never_waits_for_the_card_and_replays_what_it_would_launch(images, monkeypatch):
    capture = Capture([CAMERAS[i] for i in TRAINING], lambda i: Photo.of(images[TRAINING[i]]), torch.device("cuda"))
    job = Job.plan(capture, MVPNetwork.from_pretrained("packaged"), steps=60)
    start, found = job.feed_forward(), []
    for calls in (2, 60):
        monkeypatch.setattr(graphs, "CALLS_BEFORE_RECORDING", calls)
        refinement = job.refinement(start)
        for _ in range(4):
            refinement.step()
        torch.cuda.set_sync_debug_mode("error")
        try:
            while refinement.done < 60:
                refinement.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        found.append(score(refinement.splat, images))
    assert found[0] == pytest.approx(found[1], abs=0.1) and found[0] > score(start, images) + 1


@pytest.mark.parametrize("hinted", [False, True])
def test_a_training_step_equals_the_cpus(hinted):
    config, recipe = replace(small.CONFIG, stereo_hint=hinted), replace(small.RECIPE, image_size=(96, 64))
    source, found = small.Repeating(small.SOURCE.sample(recipe, 0, 0)), []
    for device in ("cpu", "cuda"):
        run = Training(fresh_network(config, seed=0).to(device), recipe)
        loss = next(run.run(source))["total"]
        found.append((loss, torch.cat([each.grad.flatten().cpu() for each in run.network.parameters()])))
    assert found[1][0] == pytest.approx(found[0][0], rel=0.01) and relative_error(found[1][1], found[0][1]) < 0.05


def test_a_card_without_bfloat16_works(monkeypatch):
    monkeypatch.setattr(ops, "has_bfloat16", lambda device: False)
    network = golden_network(PRESETS["narrow"]).cuda()
    assert all(golden_error(network, "narrow", "auto") < 0.003 for _ in range(2))


def test_running_out_of_memory_shrinks_the_chunks(capsys):
    network, cameras = golden_network(PRESETS["narrow"]).cuda(), orbit(8, 544, 960, degrees=90)
    views = ViewSet(torch.rand(8, 3, 544, 960), cameras)
    network.fast_kernels = False

    @torch.no_grad()
    def means():
        return torch.cat([gaussians.means[::1000].cpu() for gaussians in network.encode(views)])

    torch.cuda.reset_peak_memory_stats()
    expected, before = means(), torch.cuda.memory_allocated()
    allowed = before + 0.6 * (torch.cuda.max_memory_allocated() - before)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert relative_error(means(), expected) < 0.01 and "fewer views at a time" in capsys.readouterr().out
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
