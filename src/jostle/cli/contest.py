"""The demo's contest: plain PGD, AutoAttack and jostle's search on one model."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from rich.console import Console
from torch import Tensor, nn

import jostle
from jostle.attacks import pgd
from jostle.data.samples import Tensors
from jostle.demo import EPS, build_case
from jostle.report.files import write_reports
from jostle.report.tables import Table, Value
from jostle.runs.progress import Progress

_PGD_STEPS = (10, 100)
_NOTE = (
    "Each accuracy is an upper bound, so the lowest is nearest to the truth. An attack has missed "
    "a digit if another one broke it. A pass is one digit going forward or backward through the "
    "model. AutoAttack is the standard version, as run by jostle.AutoAttack."
)


class _Row(NamedTuple):
    survivors: Tensor
    passes: int
    seconds: float


def run_demo(html: Path) -> None:
    """Train the network, print how each attack does, and write jostle's report to `html`."""
    with Progress(True) as progress:
        model, x, y = build_case(progress)
        adversary = jostle.AutoAttack(model, eps=EPS, seed=0, verbose=False)
        attacks: dict[str, Callable[[], Tensor]] = {
            f"PGD, {steps} steps": partial(pgd(steps=steps), model, x, y, eps=EPS)
            for steps in _PGD_STEPS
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
    result = jostle.evaluate(model, (x, y), eps=EPS, progress=True)
    passes = result.forward_passes + result.backward_passes
    rows["jostle"] = _Row(result.survivors, passes, time.perf_counter() - began)
    print(f"\nA small CNN, trained against PGD, on {len(x)} new digits of 8 x 8 pixels.")
    print(f"Its clean accuracy is {result.clean_accuracy:.1%}. The threat is Linf {EPS}.\n")
    Console(highlight=False).print(_table(rows))
    for name, notices in (("AutoAttack", adversary.warnings), ("jostle", result.warnings)):
        for notice in notices:
            print(f"\nWarning from {name}: {notice}")
    write_reports(result, Tensors(x, y), html, None)
    print(f"\nOpen the report, with jostle's checked examples: {html.absolute().as_uri()}")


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
