"""The demo's case: a small network, trained against PGD on handwritten digits."""

import torch
from torch import Tensor, nn

from jostle.attacks import pgd
from jostle.errors import InputError
from jostle.runs.progress import Progress

EPS = 0.2
_TRAINED_ON, _TESTED_ON = 1297, 300
_EPOCHS = 30
_BATCH = 100


def build_case(progress: Progress) -> tuple[nn.Module, Tensor, Tensor]:
    """Train the network, and give it with digits that it has not seen and their labels."""
    x, y = _digits()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = _train(x[:_TRAINED_ON], y[:_TRAINED_ON], progress)
    return model, x[-_TESTED_ON:], y[-_TESTED_ON:]


def _digits() -> tuple[Tensor, Tensor]:
    """Load Alpaydin and Kaynak's optical digits, as scikit-learn ships them."""
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise InputError(
            "The demo's images come with scikit-learn: pip install scikit-learn"
        ) from None
    digits = load_digits()
    return torch.tensor(digits.images / 16).float()[:, None], torch.tensor(digits.target).long()


def _train(x: Tensor, y: Tensor, progress: Progress) -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(256, 100), nn.ReLU(), nn.Linear(100, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    attack = pgd(step=0.4, steps=5)
    progress.begin("Adversarial training", _EPOCHS)
    for epoch in range(_EPOCHS):
        eps = EPS * min(1.0, 4 * (epoch + 1) / _EPOCHS)  # the full radius at once learns nothing
        for batch in torch.randperm(len(x)).split(_BATCH):
            attacked = attack(model, x[batch], y[batch], eps=eps, seed=epoch)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(attacked), y[batch]).backward()
            optimizer.step()
        progress.advance(1)
    return model.eval()
