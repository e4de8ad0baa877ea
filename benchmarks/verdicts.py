"""Set jostle's verdicts beside recorded ones, as a Markdown table.

    python -m benchmarks.verdicts --reference folder mnist_fc6 mnist_fc6_proven --seeds 0 1 2
    python -m benchmarks.verdicts --reference folder cifar10_resnet4b mnist_cnn_adv+traced

Missed samples are those that only the record has broken. With `--out`, finished runs are kept and
not repeated, so use a new folder after changing jostle.
"""

import argparse
import json
import logging
import time
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean

import torch

import jostle
from benchmarks.recorded import Recorded
from jostle.report.wording import radius

EFFORTS = ["quick", "default", "thorough"]
RATIOS = {"passes": "fewer passes", "cpu_seconds": "less time"}


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", help="of records or of proven sets")
    parser.add_argument(
        "--reference", required=True, type=Path, help="a folder as benchmarks/recorded.py reads it"
    )
    parser.add_argument("--effort", default="default", choices=EFFORTS)
    parser.add_argument("--seeds", default=[0], nargs="+", type=int, help="a run for each")
    parser.add_argument("--max-passes", type=int, help="end each run there")
    parser.add_argument("--mean", action="store_true", help="add the geometric means")
    parser.add_argument("--out", type=Path)
    return parser.parse_args()


def measure(case: Recorded, seed: int, max_passes: int | None, effort: str = "default") -> dict:
    began = time.process_time()
    result = jostle.evaluate(
        case.model, (case.x, case.y), effort=effort, seed=seed, max_passes=max_passes, **case.threat
    )
    seconds = time.process_time() - began
    with torch.no_grad():  # recounted, so that jostle is not taken at its word
        ours = torch.cat([case.model(x).argmax(1) for x in result.adversarial.split(100)]) == case.y
    theirs = torch.tensor([flag == "1" for flag in case.record["survivors"]])
    eps, record = case.threat["eps"], case.record
    size = "each its own" if torch.is_tensor(eps) else radius(round(eps, 2) if eps > 1 else eps)
    figure = f"{'≤ ' * (not result.complete)}{int(ours.sum())}"
    cost = {"passes": result.forward_passes + result.backward_passes, "cpu_seconds": seconds}
    their_time = record.get("cpu_seconds")
    their_cost = record | {"passes": record.get("forward", 0) + record.get("backward", 0)}
    return {
        "threat": f"{case.threat['norm']} {size}",
        "samples": len(ours),
        "record": int(theirs.sum()),
        "jostle": figure if result.reliable else f"{figure} (unreliable)",
        "missed": int((ours & ~theirs).sum()),
        "passes": cost["passes"],
        "model calls": result.model_calls,
        **({"seconds": f"{seconds:.1f}", "record's": f"{their_time:.0f}"} if their_time else {}),
        **{
            name: their_cost[key] / cost[key]
            for key, name in RATIOS.items()
            if their_cost.get(key) and result.complete
        },
    }


def kept(path: Path | None, compute: Callable[[], dict]) -> dict:
    if path is None:
        return compute()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def cell(values: Iterable) -> str:
    """One value stands for all seeds."""
    texts = [
        f"{v:.0f}×" if isinstance(v, float) else f"{v:,}" if isinstance(v, int) else v
        for v in values
    ]
    return texts[0] if len(set(texts)) == 1 else " / ".join(texts)


def main() -> None:
    args = read_arguments()
    logging.disable()
    rows = {}
    for name in args.names:
        case = cache(partial(Recorded.in_reference, args.reference, name))
        rows[name] = [
            kept(
                args.out and args.out / f"{name}-{args.effort}-{seed}-{args.max_passes}.json",
                lambda case=case, seed=seed: measure(case(), seed, args.max_passes, args.effort),
            )
            for seed in args.seeds
        ]
    columns = list(dict.fromkeys(key for runs in rows.values() for run in runs for key in run))
    print(f"| model | {' | '.join(columns)} |\n|---|---|{'--:|' * (len(columns) - 1)}")
    for name, runs in rows.items():
        cells = (cell(run.get(key, "") for run in runs) for key in columns)
        print(f"| `{name}` | {' | '.join(cells)} |")
    if args.mean:
        seeds = list(zip(*rows.values(), strict=True))
        means = (
            cell(geometric_mean(run[key] for run in runs) for runs in seeds)
            if key in RATIOS.values()
            else ""
            for key in columns
        )
        print(f"| geometric mean | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
