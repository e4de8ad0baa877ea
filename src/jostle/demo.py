"""Train a small robust model on handwritten digits, and compare plain PGD with jostle."""

import torch
from rich.console import Console
from rich.progress import track
from rich.table import Table
from torch import Tensor, nn

from jostle.attacks import pgd
from jostle.errors import InputError
from jostle.evaluation.evaluate import evaluate
from jostle.results.result import CAVEAT

EPS = 0.2
_TRAINING_SAMPLES = 1000
_EPOCHS = 60
_BATCH = 100
_PGD_STEPS = (10, 100)


def run_demo() -> None:
    console = Console(highlight=False)
    x, y = _digits()
    model = _train(x[:_TRAINING_SAMPLES], y[:_TRAINING_SAMPLES])
    x, y = x[_TRAINING_SAMPLES:], y[_TRAINING_SAMPLES:]
    correct = model(x).argmax(1) == y
    table = Table("attack", "accuracy", "passes through the model", box=None)
    table.add_row("none", f"{correct.float().mean():.1%}", f"{len(x):,}")
    for steps in _PGD_STEPS:
        attacked = pgd(steps=steps)(model, x, y, eps=EPS)
        standing = correct & (model(attacked).argmax(1) == y)
        passes = len(x) * (2 * steps + 1)
        table.add_row(f"PGD, {steps} steps", f"{standing.float().mean():.1%}", f"{passes:,}")
    result = evaluate(model, (x, y), eps=EPS, progress=True)
    passes = result.forward_passes + result.backward_passes
    table.add_row("jostle", f"{result.robust_accuracy:.1%}", f"{passes:,}", style="bold")
    low, high = result.interval
    console.print(f"\n{len(x)} held-out digits of 8 × 8 pixels, L∞ radius {EPS}\n", table)
    console.print(
        f"\njostle has a checked example for each of the {result.verdicts.count('broken')} digits "
        f"that it broke. Its interval is {low:.1%} to {high:.1%}. {CAVEAT}"
    )
    for warning in result.warnings:
        console.print(f"Warning: {warning}", markup=False)


def _digits() -> tuple[Tensor, Tensor]:
    """Alpaydin and Kaynak's optical digits, as scikit-learn ships them."""
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise InputError(
            "The demo's images come with scikit-learn: pip install scikit-learn"
        ) from None
    digits = load_digits()
    return torch.tensor(digits.images / 16).float()[:, None], torch.tensor(digits.target).long()


def _train(x: Tensor, y: Tensor) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(512, 100), nn.ReLU(), nn.Linear(100, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    attack = pgd(step=0.4, steps=5)
    for epoch in track(range(_EPOCHS), "Adversarial training", console=Console(stderr=True)):
        eps = EPS * min(1.0, 4 * (epoch + 1) / _EPOCHS)  # the full radius at once learns nothing
        for batch in torch.randperm(len(x)).split(_BATCH):
            attacked = attack(model, x[batch], y[batch], eps=eps, seed=epoch)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(attacked), y[batch]).backward()
            optimizer.step()
    return model.eval()
