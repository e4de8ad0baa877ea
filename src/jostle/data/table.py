"""What CSV and Parquet files have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jostle.data.source import LabelColumn, Notices


class Table(ABC):
    """Columns in a file. Each method takes their positions, and reads the file once."""

    path: Path
    columns: Sequence[str]
    index_columns: Collection[str] = ()
    """The columns that the file itself declares to name the rows."""
    notices: Notices = ()
    """Warnings about the rows that were read."""

    @abstractmethod
    def values(self, columns: Sequence[int]) -> list[list[Any]]:
        """Read each column's cells as they are stored. There is at least one row."""

    @abstractmethod
    def numbers(self, columns: Sequence[int]) -> tuple[NDArray[np.float64], tuple[int, ...]]:
        """Read a matrix, with NaN where a cell is no number, and list its boolean columns."""

    @abstractmethod
    def labels(self, column: int, values: Sequence[Any]) -> LabelColumn:
        """Add to a column's `values` what the file says about them."""

    @abstractmethod
    def place(self, row: int) -> str:
        """Say where a row stands, as in "Line 3 of labels.csv"."""
