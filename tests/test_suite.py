"""The suite's models are built rarely, so they would rot unseen."""

import pytest
import torch

from benchmarks.suite import build, folder
from benchmarks.suite.kinds import GROUPS, KINDS, NORMS, draw
from benchmarks.suite.training import pgd

DRAWN = [pair for group in GROUPS for pair in draw(group, seed=0).items()]
SHAPE = (3, 9, 14)


def test_the_groups_share_out_the_kinds_and_each_has_every_norm():
    assert sorted(kind for kind, _ in DRAWN) == sorted(KINDS)
    assert all(set(draw(group, seed=0).values()) == set(NORMS) for group in GROUPS)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize(("kind", "norm"), DRAWN)
def test_a_kind_trains_and_loads_as_a_deterministic_model(kind, norm, tmp_path):
    settings = f'{{"shape": {list(SHAPE)}, "classes": 5, "steps": 1, "seed": 0}}'
    (tmp_path / folder.SETTINGS).write_text(settings)
    x, y = torch.rand(5, *SHAPE), torch.arange(5)
    eps = build.radius(norm, 0.1, x[0].numel())
    build.train_kind(tmp_path, kind, (x, y), eps, norm)

    model = folder.load_model(tmp_path, kind)
    logits = model(x)
    assert logits.shape == (5, 5)
    assert logits.isfinite().all()
    torch.testing.assert_close(folder.load_model(tmp_path, kind)(x), logits)

    move = pgd(model, x, y, eps, norm, steps=2) - x
    assert move.flatten(1).norm(p=float(norm[1:]), dim=1).max() <= eps * (1 + 1e-4)
