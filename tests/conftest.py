from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import settings
from sklearn.datasets import load_digits
from torch import nn

from jostle.attacks import Square, pgd
from jostle.evaluation.request import Request
from jostle.search.efforts import plan_for

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same numbers, whichever tests ran before it."""
    torch.manual_seed(0)


@pytest.fixture
def short_square(monkeypatch):
    """`evaluate` plans as usual, but no Square of its search takes more than 100 queries."""

    def cut(attack):
        if not isinstance(attack.method, Square) or attack.method.queries <= 100:
            return attack
        return replace(attack, method=replace(attack.method, queries=100))

    request = partial(Request, planner=lambda situation: plan_for(situation).with_attacks(cut))
    monkeypatch.setattr("jostle.evaluation.evaluate.Request", request)


@pytest.fixture(scope="session")
def digits():
    """A small network trained against PGD at L∞ 0.1, and 200 held-out 8-bit digits. Do not edit."""
    images, labels = load_digits(return_X_y=True)
    x = (torch.tensor(images).float().view(-1, 1, 8, 8) * 255 / 16).round() / 255
    y = torch.tensor(labels)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
        optimizer = torch.optim.Adam(model.parameters(), 1e-2)
        for step in range(150):
            batch = torch.randint(1500, (128,))
            attacked = pgd(step=0.6, steps=2)(model, x[batch], y[batch], eps=0.1, seed=step)
            nn.functional.cross_entropy(model(attacked), y[batch]).backward()
            optimizer.step()
            optimizer.zero_grad()
    return model.eval(), x[1500:1700], y[1500:1700]
