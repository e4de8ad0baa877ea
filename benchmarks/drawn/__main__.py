"""Draw small classifiers at random, train each in seconds, and set jostle beside APGD on them.

    python -m benchmarks.drawn --seeds 0 200 --models drawn --out bench

`--models` keeps the models and their references for any later run. `--out` keeps jostle's results,
so that the command goes on where it stopped. Use a new one after changing jostle.
"""

import argparse
import csv
import logging
import time
import warnings
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean, median

import jostle
from benchmarks.drawn.models import drawn
from benchmarks.verdicts import kept


def measure(seed: int, folder: Path) -> dict:
    draw, case, record = drawn(seed, folder)
    began = time.process_time()
    result = jostle.evaluate(case.model, (case.x, case.y), **case.threat)
    seconds, ours = time.process_time() - began, case.survivors(result.adversarial).tolist()
    theirs = [flag == "1" for flag in record["survivors"]]
    return asdict(draw) | {
        "eps": case.eps,
        "reference": sum(theirs),
        "jostle": sum(ours),
        "missed": sum(a and not b for a, b in zip(ours, theirs, strict=True)),
        "reliable": result.reliable,
        "reference passes": record["forward"] + record["backward"],
        "passes": result.forward_passes + result.backward_passes,
        "model calls": result.model_calls,
        "reference seconds": round(record["cpu_seconds"], 1),
        "seconds": round(seconds, 1),
    }


def summary(rows: list[dict]) -> dict[str, str]:
    excess = [row["jostle"] - row["reference"] for row in rows]
    return {
        "models": f"{len(rows)}",
        "survivors of the reference": f"{sum(row['reference'] for row in rows):,}",
        "survivors of jostle": f"{sum(row['jostle'] for row in rows):,}",
        "samples that only the reference broke": f"{sum(row['missed'] for row in rows)}",
        "models below the reference": f"{sum(more < 0 for more in excess)}",
        "models level with it": f"{excess.count(0)}",
        "models one sample above it": f"{excess.count(1)}",
        "models further above it": f"{sum(more > 1 for more in excess)}",
        "the most samples above it": f"{max(0, *excess)}",
        "models called unreliable": f"{sum(not row['reliable'] for row in rows)}",
        "median passes": f"{median(row['passes'] for row in rows):,.0f}",
        "median model calls": f"{median(row['model calls'] for row in rows):,.0f}",
        "fewer passes, in the geometric mean": (
            f"{geometric_mean(row['reference passes'] / row['passes'] for row in rows):.1f}×"
        ),
        "CPU seconds of the reference": f"{sum(row['reference seconds'] for row in rows):.0f}",
        "CPU seconds of jostle": f"{sum(row['seconds'] for row in rows):.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", required=True, nargs=2, type=int, metavar=("FIRST", "END"))
    parser.add_argument("--models", required=True, type=Path)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--csv", type=Path, help="write a row for each draw")
    args = parser.parse_args()
    logging.disable()
    warnings.simplefilter("ignore")
    rows = [
        kept(args.out and args.out / f"drawn-{seed}.json", lambda s=seed: measure(s, args.models))
        for seed in range(*args.seeds)
    ]
    if args.csv:
        with args.csv.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, rows[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
    print(f"| seeds {args.seeds[0]} to {args.seeds[1] - 1} | |\n|---|--:|")
    for name, value in summary(rows).items():
        print(f"| {name} | {value} |")


if __name__ == "__main__":
    main()
