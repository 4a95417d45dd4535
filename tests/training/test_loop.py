import io
import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from mvp_nerfstudio import MVPNetwork
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.training import loop
from mvp_nerfstudio.training.recipes import RECIPES, Recipe
from mvp_nerfstudio.training.sampling import Captures
from tests.helpers import relative_error
from tests.plugin.commands import in_processes
from tests.training.small import CONFIG, RECIPE, SOURCE, Repeating, gradients, training

HINTED = replace(CONFIG, stereo_hint=True)


def same(ours, theirs):
    return all(torch.equal(tensor, theirs.state_dict()[name]) for name, tensor in ours.state_dict().items())


@pytest.mark.parametrize("config", [CONFIG, HINTED], ids=["paper", "hinted"])
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_the_loss_falls_and_every_parameter_gets_a_gradient(config, optimizer):
    run = training(
        config, steps=20, optimizer=optimizer, learning_rate=8e-3 if optimizer == "muon" else 2e-3, precision="auto"
    )
    example = SOURCE.sample(RECIPE, 0, 0)
    before = run.evaluate([example]).psnr
    errors = [report["mse"] for report in run.run(Repeating(example))]
    assert errors[-1] < 0.7 * errors[0] and run.evaluate([example]).psnr > before + 1
    assert [name for name, parameter in run.network.named_parameters() if not parameter.grad.abs().sum() > 0] == []


def test_no_parameter_waits_for_a_gradient_that_never_comes():
    run = training(replace(HINTED, completer=True, reviser=True))
    found = gradients(run)
    assert [name for name, each in run.network.named_parameters() if each.requires_grad and found[name] is None] == []


@pytest.mark.parametrize("change", [{"checkpointing": False}, {"targets_at_once": 1}, {"targets_at_once": 3}])
def test_saving_memory_changes_no_gradient(change):
    plain, other = gradients(training()), gradients(training(**change))
    assert max(relative_error(other[name], plain[name]) for name in plain) < 1e-4


def test_checkpointing_keeps_fewer_activations():
    def kept(checkpointing):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            training(checkpointing=checkpointing).network(SOURCE.sample(RECIPE, 0, 0).inputs)
        return sum(sizes)

    assert kept(True) < kept(False) / 2


def test_a_batch_has_the_mean_gradient_of_its_view_sets():
    first, second = (
        gradients(training(opacity_weight=0), Repeating(SOURCE.sample(RECIPE, 0, number))) for number in (0, 1)
    )
    both = gradients(training(batch_size=2, opacity_weight=0))
    assert max(relative_error(both[name], (first[name] + second[name]) / 2) for name in both) < 1e-5


def _one_of_two(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=(folder / "meeting").as_uri(), rank=rank, world_size=2)
    run = training(batch_size=4, steps=1)
    (report,) = run.run(SOURCE)
    found = {name: parameter.grad for name, parameter in run.network.named_parameters()}
    torch.save((report, found), folder / f"{rank}.pt")
    with pytest.raises(MVPError, match="multiple of the 2 devices"):
        training(batch_size=3)
    with pytest.raises(MVPError, match="machines differ"):
        next(training(batch_size=2, steps=1 + rank).run(SOURCE))
    # What stops one process stops both.
    run.recipe, run.stopping = replace(run.recipe, steps=3), rank == 1
    assert list(run.run(SOURCE)) == []
    with pytest.raises(MVPError, match=r"20 view sets in a row .* scene broken cannot be used"):
        next(training(batch_size=2).run(Captures([Path("broken")], open) if rank else SOURCE))
    dist.destroy_process_group()


def test_two_processes_have_the_gradient_of_one_on_the_joint_batch(tmp_path):
    in_processes(_one_of_two, (0, tmp_path), (1, tmp_path))
    run = training(batch_size=4, steps=1)
    (alone,) = run.run(SOURCE)
    for rank in (0, 1):
        report, found = torch.load(tmp_path / f"{rank}.pt")
        assert report == pytest.approx(alone, rel=1e-4)
        assert max(relative_error(found[name], each.grad) for name, each in run.network.named_parameters()) < 1e-4


@pytest.mark.parametrize(("config", "optimizer"), [(CONFIG, "adamw"), (HINTED, "muon")], ids=["paper", "hinted"])
def test_a_resumed_run_ends_on_the_same_weights(config, optimizer):
    options = {"optimizer": optimizer, "precision": "auto", "input_views": (3, 5), "batch_size": 2}
    whole, broken = training(config, **options), training(config, **options)
    list(whole.run(SOURCE))
    steps = broken.run(SOURCE)
    next(steps), next(steps)
    torch.save(broken.stored(), file := io.BytesIO())
    resumed = loop.Training.resumed(torch.load(io.BytesIO(file.getvalue())), torch.device("cpu"))
    assert len(list(resumed.run(SOURCE))) == 2
    assert same(resumed.network, whole.network) and same(resumed.average, whole.average)
    assert not same(whole.average, whole.network) and not same(whole.network, broken.network)


def test_a_step_that_is_not_finite_is_skipped_and_counted(monkeypatch):
    example, run = SOURCE.sample(RECIPE, 0, 0), training(steps=5)
    example.targets.images[0, 0, 5, 5] = torch.nan
    steps = run.run(Repeating(example))
    assert [next(steps)["skipped"] for _ in range(2)] == [1, 2]
    assert same(run.network, training().network) and same(run.average, run.network)
    monkeypatch.setattr(loop, "MAX_SKIPPED_IN_A_ROW", 3)
    with pytest.raises(MVPError, match="last 3 steps were not finite"):
        next(steps)


class Patchy:
    """Every third view set cannot be made."""

    def sample(self, recipe, seed, number):
        if number % 3 == 0:
            raise MVPError(f"scene {number % 2} is broken")
        return SOURCE.sample(recipe, seed, number)


def test_a_broken_scene_is_left_out_named_and_counted_and_a_resumed_run_does_the_same(capsys):
    whole, stopped = training(), training()
    assert len(list(whole.run(Patchy()))) == 4 and whole.skipped == 0
    assert capsys.readouterr().out == "Left out: scene 0 is broken\nLeft out: scene 1 is broken\n"
    next(stopped.run(Patchy()))
    resumed = loop.Training.resumed(stopped.stored(), torch.device("cpu"))
    list(resumed.run(Patchy()))
    assert same(resumed.network, whole.network) and resumed.unusable == whole.unusable and len(whole.unusable) == 2


def test_a_network_starts_at_the_same_gaussians_with_or_without_the_aggregation():
    views, starts = SOURCE.sample(RECIPE, 0, 0).inputs, []
    for aggregation in (True, False):
        found = training(replace(CONFIG, aggregation=aggregation)).average(views, canonicalize=False)
        distances = (found.means.unflatten(0, (len(views), -1)) - views.cameras.centres[:, None]).norm(dim=2)
        measures = distances.median(), distances.std(), found.log_scales.exp().median(), found.opacity_sh[:, 0].median()
        starts.append([float(each) for each in measures])
    assert starts[1] == pytest.approx(starts[0], rel=0.15, abs=0.002) and starts[0][0] == pytest.approx(1.5, abs=0.2)


def test_phase_3_freezes_all_up_to_the_second_merge():
    run, start = training(freeze_early_stages=True, steps=1), training().network.state_dict()
    list(run.run(SOURCE))
    moved = {
        name.split(".")[0] for name, each in run.network.state_dict().items() if not torch.equal(each, start[name])
    }
    assert moved == {"stage3", "dpt_head", "gaussian_decoder"}


def test_the_average_follows_its_decay_and_only_matrices_decay():
    run = training(ema_decay=0.05, steps=1, weight_decay=100)
    start = {name: tensor.clone() for name, tensor in run.network.state_dict().items()}
    list(run.run(SOURCE))
    for name, tensor in run.network.state_dict().items():
        torch.testing.assert_close(run.average.state_dict()[name], 0.05 * start[name] + 0.95 * tensor)
        # Adam's first step moves nothing by more than the rate.
        assert (tensor - start[name] * (0.9 if tensor.ndim > 1 else 1)).abs().max() < 1.01e-3


def test_the_rate_warms_up_and_then_follows_a_cosine():
    rate = RECIPES["phase1"].rate
    assert [rate(step) for step in (1499, 2999, 3000, 51_500)] == pytest.approx([1e-4, 2e-4, 2e-4, 1e-4])
    assert rate(99_999) < 1e-12
    assert [RECIPES[name].rate(1499) for name in ("phase2", "phase3")] == pytest.approx([1e-5] * 2)


@pytest.mark.parametrize(
    "change",
    [{"batch_size": 0}, {"input_views": (1,)}, {"input_views": ()}, {"target_views": (1, 2)}, {"window": (9, 3)}]
    + [{"learning_rate": value} for value in (-1.0, float("nan"))],
)
def test_a_recipe_that_cannot_work_is_refused(change):
    with pytest.raises(MVPError, match="In a recipe"):
        Recipe(**change)


def test_fine_tuning_keeps_the_sizes_that_the_weights_know():
    assert (training().average.config.trained_views, training().average.config.trained_side) == (5, 56)
    assert loop.Training(MVPNetwork(CONFIG), RECIPE).average.config == CONFIG
