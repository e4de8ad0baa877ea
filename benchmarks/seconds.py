"""Time jostle and standard AutoAttack in one process, on drawn models and on one of your own.

    python -m benchmarks.seconds --model nets.py:load --data test.npz --eps 4/255 --models drawn

The drawn ones are the first from `--first-seed` on that have `--count` samples, and on which
AutoAttack can run.
"""

import argparse
import itertools
import logging
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import pyautoattack

import jostle
from benchmarks.case import Case, Metered, add_case_arguments
from benchmarks.drawn.draw import Draw
from benchmarks.drawn.models import drawn
from benchmarks.verdicts import cell, kept


def standard_autoattack(case: Case, model: Metered):
    """With fewer target classes where there are fewer. APGD-T needs four classes."""
    classes = case.model(case.x[:2]).shape[1]
    adversary = pyautoattack.AutoAttack(model, seed=0, device=case.x.device, **case.threat)
    for targeted in (adversary.apgd_targeted, adversary.fab):
        targeted.n_target_classes = min(targeted.n_target_classes, classes - 1)
    if classes < 4:
        adversary.attacks_to_run.remove("apgd-t")
    return adversary.run_standard_evaluation(case.x, case.y, batch_size=len(case.x))[0]


def measure(case: Case) -> dict:
    model, began = Metered(case.model), time.process_time()
    theirs = standard_autoattack(case, model)
    between = time.process_time()
    result = jostle.evaluate(case.model, (case.x, case.y), batch_size=len(case.x), **case.threat)
    ours = time.process_time() - between
    return {
        "AutoAttack's survivors": int(case.survivors(theirs).sum()),
        "its calls": model.calls,
        "its seconds": f"{between - began:.1f}",
        "jostle's survivors": int(case.survivors(result.adversarial).sum()),
        "calls": result.model_calls,
        "seconds": f"{ours:.1f}",
        "less time": (between - began) / ours,
    }


def runnable(first_seed: int, samples: int, folder: Path) -> Iterator[tuple[str, Case]]:
    """Under L2 and L1, pyautoattack's Square fails on inputs of fewer than five rows."""
    for seed in itertools.count(first_seed):
        if Draw.of(seed).samples == samples:
            case = drawn(seed, folder)[1]
            if case.norm == "Linf" or min(case.x.shape[2:]) >= 5:
                yield f"seed {seed}", case


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_case_arguments(parser, count=200)
    parser.add_argument("--models", required=True, type=Path, help="as for benchmarks.drawn")
    parser.add_argument("--first-seed", default=0, type=int)
    parser.add_argument("--draws", default=10, type=int, help="how many drawn models")
    parser.add_argument("--out", type=Path, help="keeps finished rows")
    args = parser.parse_args()
    logging.disable()
    warnings.simplefilter("ignore")
    drawn_cases = runnable(args.first_seed, args.count, args.models)
    cases = {args.model.rpartition(":")[2]: Case.load(args)}
    cases |= itertools.islice(drawn_cases, args.draws)
    rows = {
        name: kept(args.out and args.out / f"seconds-{name}.json", partial(measure, case))
        for name, case in cases.items()
    }
    columns = list(next(iter(rows.values())))
    print(f"| model | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(cell([value]) for value in row.values())} |")
    mean = geometric_mean(row["less time"] for row in rows.values())
    print(f"| geometric mean {'| ' * len(columns)}{cell([mean])} |")


if __name__ == "__main__":
    main()
