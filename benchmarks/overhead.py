"""What jostle costs beyond the model's own passes, on any model.

    python -m benchmarks.overhead share pgd --model nets.py:load --data test.npz --eps 8/255

share   the part of the time that the same passes take on the bare model, and the model's calls
pgd     100 steps of PGD beside torchattacks and foolbox, which you must install
memory  the peak beside that of one bare forward and backward pass
reads   one gradient, read in each of the ways that might be faster
"""

import argparse
import logging

from benchmarks.case import add_case_arguments
from benchmarks.costs import peak_memory, pgd_peers, reads, share
from benchmarks.costs.timing import CLOCKS

PARTS = {"share": share, "pgd": pgd_peers, "memory": peak_memory, "reads": reads}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS)
    add_case_arguments(parser, count=1000)
    parser.add_argument("--batch-size", type=int, help="128, but in share what evaluate chooses")
    parser.add_argument("--max-passes", type=int, help="end an evaluation there")
    parser.add_argument("--repeats", default=3, type=int, help="the fastest counts")
    parser.add_argument(
        "--clock", default="wall", choices=CLOCKS, help="cpu suits one thread on a busy machine"
    )
    args = parser.parse_args()
    logging.disable()
    for part in args.parts:
        size = args.batch_size or (None if part == "share" else 128)
        PARTS[part].run(argparse.Namespace(**vars(args) | {"batch_size": size}))


if __name__ == "__main__":
    main()
