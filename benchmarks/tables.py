"""Time the reading of CSV files as they grow longer and wider, beside plain pandas.read_csv.

python benchmarks/tables.py
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from jostle.data.loading import load_data

LONG = [(rows, 5, "x") for rows in (10_000, 100_000, 1_000_000)]
WIDE = [(20, columns, name) for name in ("x", "id") for columns in (300, 3_000, 30_000)]


def write_table(path: Path, rows: int, columns: int, name: str) -> None:
    """Write random features and a label. The first row comes twice, so no column holds ids."""
    values = np.random.default_rng(0).random((rows, columns))
    values[1] = values[0]
    header = ",".join([*(f"c{n}_{name}" for n in range(columns)), "label"])
    table = np.column_stack([values, np.arange(rows) % 2])
    np.savetxt(path, table, "%.6g", ",", header=header, comments="")


def cpu_seconds(read: Callable[[Path], object], path: Path) -> float:
    start = time.process_time()
    read(path)
    return time.process_time() - start


def main() -> None:
    print("| rows | columns | named | jostle's seconds | pandas' |\n|--:|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for rows, columns, name in LONG + WIDE:
            write_table(path, rows, columns, name)
            ours, plain = cpu_seconds(load_data, path), cpu_seconds(pd.read_csv, path)
            print(f"| {rows:,} | {columns:,} | `*_{name}` | {ours:.2f} | {plain:.2f} |")


if __name__ == "__main__":
    main()
