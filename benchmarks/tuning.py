"""Take each number and stage of the search away in turn, and see what is lost.

    python -m benchmarks.tuning --seeds 0 120 --models drawn --out replay

The outcomes of all jobs stay in `--out`, so another plan runs only the jobs that are new to it.
"""

import argparse
import logging
import warnings
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from benchmarks.ablations import NUMBERS
from benchmarks.drawn.models import drawn
from benchmarks.replay import replaying


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", required=True, nargs=2, type=int, metavar=("FIRST", "END"))
    parser.add_argument("--models", required=True, type=Path, help="as for benchmarks.drawn")
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--only", default=list(NUMBERS), nargs="*", choices=NUMBERS)
    args = parser.parse_args()
    logging.disable()
    warnings.simplefilter("ignore")
    changes = {"the default": lambda plan: plan} | {name: NUMBERS[name] for name in args.only}
    found = defaultdict(list)
    for seed in range(*args.seeds):
        _, case, record = drawn(seed, args.models)
        with replaying(case.model, case.x, case.y, case.threat, args.out / str(seed)) as search:
            for name, change in changes.items():
                replayed = search(change)
                left = len(replayed.evidence.survivors)
                excess = left - record["survivors"].count("1")
                found[name].append((left, excess, replayed.passes, replayed.calls))
    print("| plan | survivors | models above the reference | by more than one | passes | calls |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, rows in found.items():
        left, excess, *work = zip(*rows, strict=True)
        above = [sum(more > bar for more in excess) for bar in (0, 1)]
        cells = [sum(left), *above, *(geometric_mean(max(1, n) for n in one) for one in work)]
        print(f"| {name} | {' | '.join(f'{cell:,.0f}' for cell in cells)} |")


if __name__ == "__main__":
    main()
