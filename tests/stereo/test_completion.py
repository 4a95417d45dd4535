from dataclasses import replace
from random import Random

import pytest
import torch

from mvp_nerfstudio import MVPNetwork
from mvp_nerfstudio.network.ops import choose
from mvp_nerfstudio.stereo import depth, evidence, hint, signs
from mvp_nerfstudio.stereo.completer import Completer
from mvp_nerfstudio.training.lessons import Lesson, Lessons
from mvp_nerfstudio.training.packaged import TEACHING
from mvp_nerfstudio.training.procedural.shoots import shoot
from mvp_nerfstudio.training.sampling import Example
from mvp_nerfstudio.training.teaching import Teaching, errors

CPU = torch.device("cpu")
EXACT = choose(CPU, "float32")


def unseen_scene(kind, frames=10):
    views, true_depth = shoot(Random(f"tested {kind}"), frames, 90, 160, CPU, kind)
    example = Example.of(views, views, depth=true_depth)
    return example.inputs, 1 / example.depth[:, ::2, ::2]


@pytest.mark.parametrize(("kind", "share"), [("yard", 0.8), ("avenue", 0.95), ("hall", 0.8)])
def test_the_packaged_completer_is_wrong_less_often_than_the_rule(kind, share):
    views, truth = unseen_scene(kind)
    swept, completer = (
        depth.sweep_views(views),
        MVPNetwork.from_pretrained("packaged", device="cpu").predictor.completer,
    )
    (completed, trust), unit = hint.completed(swept, completer, EXACT), truth.mean((1, 2), keepdim=True)
    by_rule, wrong = (errors(each / unit, truth / unit).abs() > 0.1 for each in (swept.filled, completed))
    assert wrong.sum() < share * by_rule.sum() and trust[wrong].mean() < 0.75 * trust[~wrong].mean()


def test_all_views_at_once_give_what_one_at_a_time_does(monkeypatch):
    views, completer = unseen_scene("yard", 4)[0], Completer()
    expected = hint.estimate(views, completer, EXACT)
    for module in (depth, signs, evidence):
        monkeypatch.setattr(module, "for_each_view", lambda work, _: torch.vmap(work)(torch.arange(4)[:, None]))
    for name, found in hint.estimate(views, completer, EXACT).tensors().items():
        assert (found.float() - getattr(expected, name)).abs().mean() < 1e-3, name


def test_teaching_mends_the_depths_that_it_is_shown():
    views, truth = unseen_scene("hall")
    reading = signs.read(depth.sweep_views(views))
    shown = Lesson(reading.signs, reading.guesses, truth / reading.unit[:, None, None])[:1]
    torch.manual_seed(0)
    teaching, lessons = Teaching(Completer(), replace(TEACHING, steps=80, warmup_steps=5), 1, seed=0), Lessons([shown])
    for _ in range(80):
        teaching.step(lessons)
    by_rule, completed = teaching.shares_right([shown])
    assert completed > by_rule + 0.1
