"""Peak memory of `jostle evaluate` on a data set and on that set repeated many times. Linux only.

python benchmarks/memory.py --data test.npz --times 10 -- --model nets.py:load --eps 8/255
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def write_repeated(source: Path, times: int, target: Path) -> None:
    import numpy as np

    with np.load(source) as file:
        np.savez(target, **{key: np.concatenate([file[key]] * times) for key in ("x", "y")})


def peak_bytes(data: Path, out: Path, flags: list[str]) -> tuple[int, dict]:
    command = [sys.executable, "-m", "jostle", "evaluate", "--data", data, "--out", out, "--quiet"]
    process = subprocess.Popen([*command, *flags], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("The evaluation failed.")
    return usage.ru_maxrss * 1024, json.loads((out / "result.json").read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, type=Path, help="an .npz file with x and y")
    parser.add_argument("--times", default=10, type=int)
    parser.add_argument("flags", nargs="+", help="for jostle evaluate, after --")
    args = parser.parse_args()
    measured = []
    for times in (1, args.times):
        with tempfile.TemporaryDirectory() as folder:
            data, out = Path(folder) / "data.npz", Path(folder) / "run"
            # In a process of its own, since a child inherits its parent's peak.
            writer = multiprocessing.Process(target=write_repeated, args=(args.data, times, data))
            writer.start()
            writer.join()
            peak, result = peak_bytes(data, out, args.flags)
            stored = sum(path.stat().st_size for path in out.rglob("*"))
        measured.append((result["count"], peak))
        print(
            f"{result['count']:9,} samples: peak {peak / 1e6:,.0f} MB, run folder "
            f"{stored / 1e6:,.0f} MB, {result['seconds']:.0f} s",
            flush=True,
        )
    (few, small), (many, large) = measured
    print(f"{(large - small) / (many - few):,.0f} bytes more for each further sample")


if __name__ == "__main__":
    main()
