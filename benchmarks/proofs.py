"""Set jostle beside a complete verifier's verdicts, as a Markdown table.

    python -m benchmarks.proofs --reference folder mnist_fc6_proven madry_tiny acasxu
    python -m benchmarks.proofs --reference folder bnn48 --alone --rows 5

`broken` counts among the breakable instances. Rows are places in the set's file, from 0. A break
of an instance that is proven safe is a fault, and makes the exit status 1.
"""

import argparse
import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import jostle
from benchmarks.recorded import PROVEN, Recorded, module_in
from benchmarks.verdicts import EFFORTS

SLACK = 1e-7  # the boxes are in float64 and the examples in float32


@dataclass(frozen=True)
class Call:
    """What jostle is given, and the boxes and safe classes by which its examples are judged."""

    model: Callable[[Tensor], Tensor]
    x: Tensor
    y: Tensor
    threat: dict
    lower: Tensor
    upper: Tensor

    def broken(self, examples: Tensor) -> Tensor:
        """Recounted here, so that jostle is not taken at its word."""
        inside = (examples >= self.lower - SLACK) & (examples <= self.upper + SLACK)
        with torch.no_grad():
            answers = self.model(examples).argmax(1)
        rejected = torch.isin(
            answers, torch.tensor(self.threat.get("reject", []), dtype=torch.long)
        )
        return inside.flatten(1).all(1) & (answers != self.y) & ~rejected


def in_balls(case: Recorded, rows: list[int]) -> Call:
    x, eps = case.x[rows], case.threat["eps"][rows]
    reach = eps.view(*eps.shape, *[1] * (x.ndim - eps.ndim))
    lower, upper = (x - reach).clamp(min=0), (x + reach).clamp(max=1)
    return Call(case.model, x, case.y[rows], case.threat | {"eps": eps}, lower, upper)


def in_box(acasxu: Callable, instances: dict, rows: list[int]) -> Call:
    """The label is the highest safe class at the centre, and the other safe ones are rejections."""
    (row,) = rows
    net, sign = acasxu(str(instances["net"][row])), int(instances["sign"][row])
    lower, upper, unsafe = (
        torch.from_numpy(instances[key][rows]) for key in ("lo", "hi", "unsafe")
    )

    def scores(x: Tensor) -> Tensor:
        return sign * net(x)

    x = ((lower + upper) / 2).float()
    y = scores(x).masked_fill(unsafe, -torch.inf).argmax(1)
    reject = [c for c, bad in enumerate(unsafe[0]) if not bad and c != y]
    threat = {"eps": (upper - lower) / 2, "bounds": (lower, upper), "reject": reject}
    return Call(scores, x, y, threat, lower, upper)


def load(root: Path, name: str) -> tuple[list[str], Callable[[list[int]], Call]]:
    """A set's verdicts, and what makes a call of some of its rows."""
    if name == "acasxu":
        folder = root / "models" / "competition"
        instances = dict(np.load(folder / "acasxu_instances.npz"))
        acasxu = module_in(folder, "networks").acasxu
        return instances["verdict"].tolist(), partial(in_box, acasxu, instances)
    case = Recorded.in_reference(root, name)
    if "verdicts" not in case.record:
        sys.exit(f"{name} is a record of AutoAttack, and no proven set.")
    return case.record["verdicts"], partial(in_balls, case)


def measure(name: str, args: argparse.Namespace) -> dict:
    verdicts, call_of = load(args.reference, name)
    rows = sorted(set(args.rows or range(len(verdicts))))
    if rows[0] < 0 or rows[-1] >= len(verdicts):
        sys.exit(f"{name} has the rows 0 to {len(verdicts) - 1}.")
    breakable = [row for row in rows if verdicts[row] == "sat"]
    rows = breakable if args.only_breakable else rows
    alone = args.alone or name == "acasxu"
    groups = [[row] for row in rows] if alone or not rows else [rows]
    broken, passes = [], 0
    for group in groups:
        call = call_of(group)
        result = jostle.evaluate(
            call.model, (call.x, call.y), effort=args.effort, seed=args.seed, **call.threat
        )
        broken += torch.tensor(group)[call.broken(result.adversarial)].tolist()
        passes += result.forward_passes + result.backward_passes
    missed = [row for row in breakable if row not in broken]
    return {
        "set": f"`{name}`",
        "instances": len(rows),
        "breakable": len(breakable),
        "broken": len(breakable) - len(missed),
        "safe ones broken": sum(verdicts[row] == "unsat" for row in broken),
        "passes": f"{passes:,}",
    }


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "names", nargs="*", default=[*PROVEN, "acasxu"], help="default: %(default)s"
    )
    parser.add_argument(
        "--reference", required=True, type=Path, help="a folder as benchmarks/recorded.py reads it"
    )
    parser.add_argument("--alone", action="store_true", help="a call for each, as always on acasxu")
    parser.add_argument("--effort", default="default", choices=EFFORTS)
    parser.add_argument("--rows", nargs="+", type=int, help="only these instances")
    parser.add_argument("--only-breakable", action="store_true", help="leave out the others")
    parser.add_argument("--seed", default=0, type=int)
    return parser.parse_args()


def main() -> None:
    args = read_arguments()
    logging.disable()
    sound = True
    for place, name in enumerate(args.names):
        row = measure(name, args)
        if place == 0:
            print(f"| {' | '.join(row)} |\n|---|--:|--:|--:|--:|--:|")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
        sound &= not row["safe ones broken"]
    if not sound:
        sys.exit("An instance that is proven safe was broken.")


if __name__ == "__main__":
    main()
