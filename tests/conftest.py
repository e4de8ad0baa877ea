import pytest
import torch
from hypothesis import settings
from sklearn.datasets import load_digits
from torch import nn

from jostle.attacks import pgd

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same numbers, whichever tests ran before it."""
    torch.manual_seed(0)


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
