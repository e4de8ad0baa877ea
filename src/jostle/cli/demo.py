"""`jostle demo`: plain PGD, AutoAttack and jostle's search on one model, side by side."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from jostle.cli.exits import explaining_errors
from jostle.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor, nn

_PGD_STEPS = (10, 100)


@dataclass(frozen=True)
class _Row:
    standing: "Tensor"
    """True for each digit that is still classified correctly."""
    passes: int
    seconds: float


def demo(
    html: Annotated[Path, Option(help="Where to write the report.")] = Path("jostle-demo.html"),
) -> None:
    """Set plain PGD, AutoAttack and jostle side by side, on a small model that it trains first."""
    with explaining_errors():
        if html.is_dir() or not html.parent.is_dir():
            raise InputError(f"--html must name a file in a folder that exists, not {html}.")
        _run(html)


def _run(html: Path) -> None:
    from jostle import AutoAttack, evaluate
    from jostle.attacks import pgd
    from jostle.data.samples import Tensors
    from jostle.demo import EPS, build_case
    from jostle.report.files import write_reports
    from jostle.runs.progress import Progress

    with Progress(True) as progress:
        model, x, y = build_case(progress)
        adversary = AutoAttack(model, eps=EPS, seed=0, verbose=False)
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
    result = evaluate(model, (x, y), eps=EPS, progress=True)
    passes = result.forward_passes + result.backward_passes
    rows["jostle"] = _Row(result.survivors, passes, time.perf_counter() - began)
    print(f"\nA small CNN, trained against PGD, on {len(x)} new digits of 8 x 8 pixels.")
    print(f"Its clean accuracy is {result.clean_accuracy:.1%}. The threat is Linf {EPS}.\n")
    _print_comparison(rows)
    for name, notices in (("AutoAttack", adversary.warnings), ("jostle", result.warnings)):
        for notice in notices:
            print(f"\nWarning from {name}: {notice}")
    write_reports(result, Tensors(x, y), html, None)
    print(f"\nOpen the report, with jostle's checked examples: {html.absolute().as_uri()}")


def _metered(model: "nn.Module", attack: Callable[[], "Tensor"]) -> tuple["Tensor", int, float]:
    """What the attack returns, its passes through the model, and its seconds."""
    rows: list[int] = []

    def count(_: Any, __: Any, logits: "Tensor") -> None:
        rows.append(len(logits))
        if logits.requires_grad:
            logits.register_hook(lambda gradient: rows.append(len(gradient)))

    began = time.perf_counter()
    with model.register_forward_hook(count):
        attacked = attack()
    return attacked, sum(rows), time.perf_counter() - began


def _print_comparison(rows: dict[str, _Row]) -> None:
    import torch

    never_broken = torch.stack([row.standing for row in rows.values()]).all(0)
    line = "{:<16}{:>17}{:>9}{:>13}{:>10}".format
    print(line("attack", "robust accuracy", "missed", "passes", "seconds"))
    for name, row in rows.items():
        accuracy, missed = row.standing.double().mean(), (row.standing & ~never_broken).sum()
        print(line(name, f"{accuracy:.1%}", int(missed), f"{row.passes:,}", f"{row.seconds:.1f}"))
    print(
        "\nEach accuracy is an upper bound, so the lowest is nearest to the truth. An attack has\n"
        "missed a digit if another one broke it. A pass is one digit going forward or backward\n"
        "through the model. AutoAttack is the standard version, as run by jostle.AutoAttack."
    )
