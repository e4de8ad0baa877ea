"""The demo: plain PGD, AutoAttack and jostle's search on a small network that it trains first."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from rich.console import Console
from torch import Tensor, nn

from jostle.attacks import pgd
from jostle.compat import AutoAttack
from jostle.data.samples import Tensors
from jostle.errors import InputError
from jostle.evaluation.evaluate import evaluate
from jostle.report.files import write_reports
from jostle.report.tables import Table, Value
from jostle.runs.progress import Progress

EPS = 0.2
_TRAINED_ON, _TESTED_ON = 1297, 300
_EPOCHS = 30
_BATCH = 100
_NOTE = (
    "Each accuracy is an upper bound, so the lowest is nearest to the truth. An attack has missed "
    "a digit if another one broke it. A pass is one digit going forward or backward through the "
    "model. AutoAttack is the standard version, as run by jostle.AutoAttack."
)


class _Row(NamedTuple):
    survivors: Tensor
    passes: int
    seconds: float


def run_demo(console: Console, html: Path) -> None:
    """Train the network, print how each attack does, and write jostle's report to `html`."""
    with Progress(True) as progress:
        model, x, y = _model_and_digits(progress)
        adversary = AutoAttack(model, eps=EPS, seed=0, verbose=False)
        attacks: dict[str, Callable[[], Tensor]] = {
            f"PGD, {steps} steps": partial(pgd(steps=steps), model, x, y, eps=EPS)
            for steps in (10, 100)
        }
        attacks["AutoAttack"] = partial(adversary.run_standard_evaluation, x, y, len(x))
        correct, rows = model(x).argmax(1) == y, {}
        for name, attack in attacks.items():
            progress.begin(name, 1)
            with warnings.catch_warnings():  # printed below the table instead
                warnings.filterwarnings("ignore", "AutoAttack")
                attacked, passes, seconds = _metered(model, attack)
            rows[name] = _Row(correct & (model(attacked).argmax(1) == y), passes, seconds)
    began = time.perf_counter()
    result = evaluate(model, (x, y), eps=EPS, progress=True)
    passes = result.forward_passes + result.backward_passes
    rows["jostle"] = _Row(result.survivors, passes, time.perf_counter() - began)
    console.out(f"\nA small CNN, trained against PGD, on {len(x)} new digits of 8 x 8 pixels.")
    console.out(f"Its clean accuracy is {result.clean_accuracy:.1%}. The threat is Linf {EPS}.\n")
    console.print(_table(rows))
    for name, notices in (("AutoAttack", adversary.warnings), ("jostle", result.warnings)):
        for notice in notices:
            console.out(f"\nWarning from {name}: {notice}")
    write_reports(result, Tensors(x, y), html, None)
    console.out(f"\nOpen the report, with jostle's checked examples: {html.absolute().as_uri()}")


def _metered(model: nn.Module, attack: Callable[[], Tensor]) -> tuple[Tensor, int, float]:
    """Run an attack, and give its examples, its passes through the model and its seconds."""
    rows: list[int] = []

    def count(_: nn.Module, __: object, logits: Tensor) -> None:
        rows.append(len(logits))
        if logits.requires_grad:
            logits.register_hook(lambda gradient: rows.append(len(gradient)))

    began = time.perf_counter()
    with model.register_forward_hook(count):
        attacked = attack()
    return attacked, sum(rows), time.perf_counter() - began


def _table(rows: dict[str, _Row]) -> Table:
    never_broken = torch.stack([row.survivors for row in rows.values()]).all(0)
    cells = [
        (
            name,
            Value(float(survivors.double().mean()), spec=".1%"),
            int((survivors & ~never_broken).sum()),
            Value(passes, spec=","),
            Value(seconds, spec=".1f"),
        )
        for name, (survivors, passes, seconds) in rows.items()
    ]
    return Table("", ["attack", "robust accuracy", "missed", "passes", "seconds"], cells, _NOTE)


def _model_and_digits(progress: Progress) -> tuple[nn.Module, Tensor, Tensor]:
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
