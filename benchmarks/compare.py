"""Set jostle beside its peers on any model: verdicts, passes and time.

    python -m benchmarks.compare --model nets.py:load --data test.npz --eps 8/255 --out bench

Each run adds to the folder, and rewrites its tables and its plot for all the models there. Methods
that are already in it are not run again, so use a new folder after changing jostle or the data.
"""

import argparse
import logging
from pathlib import Path

from benchmarks.case import Case, add_case_arguments
from benchmarks.comparison import methods, page
from benchmarks.comparison.outcomes import Folder, measure, recorded


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_case_arguments(parser, count=1000)
    parser.add_argument("--out", required=True, type=Path, help="the folder")
    parser.add_argument("--name", help="the model's heading: by default what follows the colon")
    parser.add_argument(
        "--methods", default=methods.USUAL, nargs="*", choices=methods.METHODS, metavar="METHOD",
        help=f"any of {', '.join(methods.METHODS)}",
    )  # fmt: skip
    parser.add_argument("--seeds", default=[0], nargs="+", type=int, help="a run for each")
    parser.add_argument("--record", type=Path, help="an earlier AutoAttack result, as JSON")
    return parser.parse_args()


def main() -> None:
    args = read_arguments()
    logging.disable()
    case, name = Case.load(args), args.name or args.model.rpartition(":")[2]
    folder = Folder(args.out)
    if args.record:
        folder.add(name, case, recorded(args.record))
    # Imports and PyTorch's first backward pass take a while, which no method should pay.
    methods.METHODS["quick"](case.model, case.first(8), 0)
    for method in args.methods:
        for seed in args.seeds:
            if not folder.holds(name, case, method, seed):
                outcome = measure(method, methods.METHODS[method], case, seed)
                folder.add(name, case, outcome)
                print(f"{name}, {outcome}", flush=True)
    page.write(folder)
    print(f"Wrote {args.out / 'tables.md'} and {args.out / 'work.png'}")


if __name__ == "__main__":
    main()
