"""Set jostle beside its peers on the other questions: L0, smallest, patch and targeted.

    echo 'setuptools<80' > constraints.txt && PIP_CONSTRAINT=constraints.txt pip install adv-lib
    python -m benchmarks.questions --model nets.py:load --data test.npz --eps 8/255

`--eps` is the L∞ radius of the targeted question. With `--peers`, the peers' results are kept in a
folder and not computed again.
"""

import argparse
import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import torch
from torch import Tensor, nn

import jostle
from benchmarks.case import Case, add_case_arguments
from jostle.attacks import APGD, Attack
from jostle.parts import CrossEntropy, SignPGD, Uniform

STEPS, VALUES, SIDE, GRID = 1000, 10, 5, 4
Sizes = Callable[[Case], Tensor]
"""The size of each sample's adversarial perturbation: 0 if it needs none, ∞ if none was found."""


@dataclass(frozen=True)
class Question:
    """Its figure is the number of sizes above `radius`, or without one their median."""

    tools: dict[str, Sizes]
    radius: float | None = None

    def figure(self, sizes: Tensor) -> str:
        if self.radius is None:
            return f"median {float(sizes[sizes > 0].median()):.5g}"
        return f"{int((sizes > self.radius * (1 + 1e-5)).sum())} survivors"


class Counted(nn.Module):
    def __init__(self, model: nn.Module, shape: torch.Size) -> None:
        super().__init__()
        self.model, self.shape, self.passes = model, shape, 0

    def forward(self, x: Tensor) -> Tensor:
        logits = self.model(x.reshape(-1, *self.shape))
        self.count(logits)
        if logits.requires_grad:
            logits.register_hook(self.count)
        return logits

    def count(self, rows: Tensor) -> None:
        self.passes += len(rows)


def recount(case: Case, examples: Tensor, order: float, targets: Tensor | None = None) -> Tensor:
    """No tool is taken at its word."""

    def wins(x: Tensor) -> Tensor:
        with torch.no_grad():
            classes = case.model.model(x.view_as(case.x)).argmax(1)
        return classes != case.y if targets is None else classes == targets

    sizes = (examples.view_as(case.x) - case.x).flatten(1).double().norm(p=order, dim=1)
    valid = (examples == examples.clamp(0, 1)).flatten(1).all(1)
    return sizes.where(wins(examples) & valid, torch.inf).where(~wins(case.x), 0).cpu()


def adv_lib(name: str, order: float, case: Case, **settings: object) -> Tensor:
    from adv_lib import attacks

    examples = getattr(attacks, name)(case.model, case.x.clone(), case.y, **settings)
    return recount(case, examples.detach(), order)


def ours(order: float, case: Case, flat: bool = False, **question: object) -> Tensor:
    targets = next_class(case) if question.pop("targeted", False) else None
    x = case.x.flatten(1) if flat else case.x
    result = jostle.evaluate(case.model, (x, case.y), targets=targets, **question)
    return recount(case, result.adversarial, order, targets)


def next_class(case: Case) -> Tensor:
    return (case.y + 1) % (int(case.y.max()) + 1)


def on_survivors(case: Case, attacks: list[Callable], targets: Tensor | None = None) -> Tensor:
    examples = case.x.clone()
    for attack in attacks:
        left = recount(case, examples, torch.inf, targets).isinf()
        if left.any():
            aims = None if targets is None else targets[left]
            examples[left] = attack(case.model, case.x[left], case.y[left], targets=aims)
    return recount(case, examples, torch.inf, targets)


def pgd_on_a_grid(case: Case) -> Tensor:
    pgd = Attack(
        loss=CrossEntropy(), update=SignPGD(0.1), start=Uniform(), steps=50, stop_early=True
    )

    def masks() -> Iterator[Tensor]:
        places = (torch.linspace(0, size - SIDE, GRID).round().int() for size in case.x.shape[2:])
        for top, left in product(*places):
            mask = torch.zeros(case.x.shape[1:])
            mask[:, top : top + SIDE, left : left + SIDE] = 1
            yield mask

    return on_survivors(case, [partial(pgd, eps=1.0, mask=mask) for mask in masks()])


def targeted_apgd(case: Case) -> Tensor:
    """Five restarts on cross-entropy, whose targeted form lowers every other class."""
    runs = [partial(APGD(stop_early=True), eps=case.eps, seed=seed) for seed in range(5)]
    return on_survivors(case, runs, next_class(case))


def questions(eps: float) -> dict[str, Question]:
    inf = torch.inf
    return {
        "L0": Question(
            {
                "jostle": partial(ours, 0, flat=True, norm="L0", eps=VALUES),
                "σ-zero": partial(adv_lib, "sigma_zero", 0, num_steps=STEPS),
                "FMN": partial(adv_lib, "fmn", 0, norm=0, steps=STEPS),
            },
            VALUES,
        ),
        "smallest-L2": Question(
            {
                "jostle": partial(ours, 2, norm="L2", smallest=True),
                "FMN": partial(adv_lib, "fmn", 2, norm=2, steps=STEPS),
                "DDN": partial(adv_lib, "ddn", 2, steps=STEPS, levels=None),
            }
        ),
        "smallest-Linf": Question(
            {
                "jostle": partial(ours, inf, smallest=True),
                "FMN": partial(adv_lib, "fmn", inf, norm=inf, steps=STEPS, α_init=10.0),
            }
        ),
        "patch": Question(
            {"jostle": partial(ours, inf, patch=SIDE), "PGD on a grid": pgd_on_a_grid}, 1
        ),
        "targeted": Question(
            {"jostle": partial(ours, inf, eps=eps, targeted=True), "APGD": targeted_apgd}, eps
        ),
    }


def measure(tool: Sizes, case: Case, kept: Path | None) -> tuple[Tensor, int]:
    if kept and kept.exists():
        sizes, passes = json.loads(kept.read_text())
        return torch.tensor(sizes, dtype=torch.float64), passes
    model = Counted(case.model, case.x.shape[1:]).eval()
    sizes = tool(replace(case, model=model))
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps([sizes.tolist(), model.passes]))
    return sizes, model.passes


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_case_arguments(parser, count=200)
    parser.add_argument("--questions", nargs="+", choices=questions(0), default=questions(0))
    parser.add_argument("--peers", type=Path, help="a folder for one model and its samples")
    args = parser.parse_args()
    logging.disable()
    case = Case.load(args)
    case.model.requires_grad_(False)
    print("| question | tool | figure | passes a sample |\n|---|---|--:|--:|")
    for name in args.questions:
        question = questions(case.eps)[name]
        for label, tool in question.tools.items():
            kept = args.peers / f"{name} {label}.json" if args.peers and label != "jostle" else None
            sizes, passes = measure(tool, case, kept)
            print(
                f"| {name} | {label} | {question.figure(sizes)} | {passes / len(sizes):,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
