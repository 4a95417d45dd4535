import pytest
import torch

from mvp_nerfstudio.training import muon
from tests.helpers import relative_error


@pytest.mark.parametrize("shape", [(24, 40), (40, 24), (1, 9)])
@pytest.mark.parametrize(("bfloat16", "bound"), [(True, 1e-6), (False, 0.05)])
def test_it_steps_as_torchs_does(shape, bfloat16, bound, monkeypatch):
    monkeypatch.setattr(muon, "has_bfloat16", lambda device: bfloat16)
    torch.manual_seed(0)
    ours, theirs = torch.zeros(2, *shape)
    optimisers = (
        muon.Muon([ours], weight_decay=2),
        torch.optim.Muon([theirs], weight_decay=2, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    )
    for rate in (0.1, 0.2, 0.05):
        ours.grad = theirs.grad = torch.randn(shape)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
    assert relative_error(ours, theirs) < bound
    torch.testing.assert_close(optimisers[0].state[ours], optimisers[1].state[theirs])
