"""Set jostle's default beside AutoAttack's records, for one group of a built suite.

    python -m benchmarks.suite.compare suite --group tuning --seeds 0 1 2

Missed samples are those that only AutoAttack broke, and gained ones those that only jostle broke.
Leave the other groups alone until jostle's settings are final.
"""

import argparse
from pathlib import Path

import torch

import jostle
from benchmarks.case import Case
from benchmarks.suite import folder
from benchmarks.suite.kinds import GROUPS, draw

COLUMNS = (
    "kind", "threat", "seed", "AutoAttack", "jostle", "missed", "gained", "fewer passes", "reliable"
)  # fmt: skip


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", type=Path, help="the folder that benchmarks.suite.build wrote")
    parser.add_argument("--group", default="tuning", choices=GROUPS)
    parser.add_argument("--seeds", default=[0], nargs="+", type=int, help="a run for each")
    return parser.parse_args()


def compare(suite: Path, kind: str, seed: int) -> tuple:
    model, data, threat, record = folder.load(suite, kind)
    result = jostle.evaluate(model, data, seed=seed, **threat)
    ours = Case(model, *data, start=record["start"], **threat).survivors(result.adversarial)
    theirs = torch.tensor([flag == "1" for flag in record["survivors"]])
    counts = [int(flags.sum()) for flags in (theirs, ours, ours & ~theirs, theirs & ~ours)]
    passes = result.forward_passes + result.backward_passes
    ratio = (record["forward"] + record["backward"]) / passes
    reliable = "yes" if result.reliable else "no"
    return kind, f"{threat['norm']} {threat['eps']:.3g}", seed, *counts, f"{ratio:.1f}×", reliable


def print_row(cells: tuple) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    args = read_arguments()
    if not (args.suite / folder.SETTINGS).exists():
        raise SystemExit(f"{args.suite} holds no suite. Run benchmarks.suite.build first.")
    kinds = draw(args.group, folder.read_settings(args.suite)["seed"])
    if missing := [kind for kind in kinds if not folder.record_path(args.suite, kind).exists()]:
        raise SystemExit(f"No record of {', '.join(missing)}. Build with --groups {args.group}.")
    print_row(COLUMNS)
    print_row(("---",) * len(COLUMNS))
    for kind in kinds:
        for seed in args.seeds:
            print_row(compare(args.suite, kind, seed))


if __name__ == "__main__":
    main()
