"""Parquet files: tables of features, or encoded images as Hugging Face stores them."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from jostle.data.columns import INPUT_NAMES, Choice, find_column
from jostle.data.features import read_features
from jostle.data.source import ArraySource, ImageSource, LabelColumn
from jostle.data.stamps import Stamp
from jostle.data.table import Table
from jostle.errors import InputError

_SPLIT = re.compile(r"(?:^|[-_])(train|test|validation|valid|val)(?=[-_.])")
_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)


def read_parquet(paths: Sequence[Path], choice: Choice) -> ArraySource | ImageSource:
    _require_one_split(paths)
    table = _Shards(paths)
    kept = choice.kept(table.columns)
    images = [table.columns[n] for n in kept if _holds_bytes(table.schema.field(n).type)]
    if not images:
        return read_features(table, choice)
    image = images[0] if len(images) == 1 else find_column(images, INPUT_NAMES, "inputs", paths[0])
    label = choice.label(table.columns, kept, table.path)
    sizes = zip(paths, table.group_sizes, strict=True)
    names = [f"{path.name}#{row}" for path, groups in sizes for row in range(sum(groups))]
    labels = table.labels(label, table.values([label])[0])
    doubts = choice.doubts(table.columns[label], [table.columns[n] for n in kept])
    return ImageSource(_ImageReader(table, image), names, labels, doubts)


def _require_one_split(paths: Sequence[Path]) -> None:
    splits = sorted({m[1] for path in paths if (m := _SPLIT.search(path.name))})
    folders = {path.parent for path in paths}
    key, partitioned, _ = paths[0].parent.name.partition("=")
    if len(folders) > 1 and partitioned and key.lower() != "split":
        raise InputError(
            f"These Parquet files are partitioned by {key!r}, which only their folders' names "
            f"hold. Join them with pandas.read_parquet({str(paths[0].parents[1])!r})"
            ".to_parquet('all.parquet')."
        )
    if len(splits) > 1 or len(folders) > 1:
        example = paths[0].parent / (f"{splits[0]}*.parquet" if len(splits) > 1 else "*.parquet")
        raise InputError(
            f"These Parquet files hold several splits or versions. Name one, as in "
            f"--data '{example}'."
        )


def _holds_bytes(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


@contextmanager
def _opened(stamp: Stamp) -> Iterator[Any]:
    try:
        with stamp, pq.ParquetFile(stamp.path) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{stamp.path} is truncated or is no Parquet file ({error}). Download it again; in a "
            "Git clone, run `git lfs pull`."
        ) from error


class _Shards(Table):
    """One table in one or more Parquet files."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.path, self.stamps = paths[0], [Stamp(path) for path in paths]
        with _opened(self.stamps[0]) as file:
            self.schema = file.schema_arrow
        self.columns, self._pandas = self.schema.names, self.schema.pandas_metadata or {}
        self.index_columns = [n for n in self._pandas.get("index_columns", ()) if n in self.columns]
        self.group_sizes = []
        for stamp in self.stamps:
            with _opened(stamp) as file:
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                self.group_sizes.append([group.num_rows for group in groups])
        self._starts = [0, *accumulate(map(sum, self.group_sizes))]
        if self._starts[-1] == 0:
            raise InputError(f"{self.path} has no rows. It needs one for each sample.")

    def values(self, columns: Sequence[int]) -> list[list[Any]]:
        return [[v for chunk in one for v in chunk.to_pylist()] for one in self._chunks(columns)]

    def numbers(self, columns: Sequence[int]) -> tuple[NDArray[np.float64], tuple[int, ...]]:
        kinds = [self.schema.field(column).type for column in columns]
        matrix = np.full((self._starts[-1], len(columns)), np.nan)
        for n, chunks in enumerate(self._chunks(columns)):
            if any(is_numeric(kinds[n]) for is_numeric in _NUMERIC):
                floats = [chunk.cast(pa.float64(), safe=False) for chunk in chunks]
                matrix[:, n] = pa.chunked_array(floats).to_numpy()
        return matrix, tuple(n for n, kind in enumerate(kinds) if pa.types.is_boolean(kind))

    def labels(self, column: int, values: Sequence[Any]) -> LabelColumn:
        name, kind = self.columns[column], self.schema.field(column).type
        # Only pandas's dictionaries state an order. Others are in the order of first appearance.
        by_pandas = any(one["name"] == name for one in self._pandas.get("columns", ()))
        if pa.types.is_dictionary(kind) and (kind.ordered or by_pandas):
            orders = {tuple(chunk.dictionary.to_pylist()) for chunk in self._chunks([column])[0]}
            if len(orders) == 1:
                return LabelColumn(values, self.place, name, None, orders.pop(), kind.ordered)
        about = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
        class_names = about.get("info", {}).get("features", {}).get(name, {}).get("names")
        return LabelColumn(values, self.place, name, class_names)

    def place(self, row: int) -> str:
        shard = bisect_right(self._starts, row) - 1
        return f"Row {row - self._starts[shard]} of {self.stamps[shard].path}"

    def _chunks(self, columns: Sequence[int]) -> list[list[Any]]:
        """Read each column as a list of Arrow arrays."""
        names, shards = [self.columns[column] for column in columns], []
        for stamp in self.stamps:
            with _opened(stamp) as file:
                shards.append(file.read(names))
            if lacking := set(names).difference(shards[-1].column_names):
                raise InputError(f"{stamp.path} lacks the column {min(lacking)!r} of the others.")
        return [[chunk for shard in shards for chunk in shard[name].chunks] for name in names]


class _ImageReader:
    """Streams a row group forwards, since it can be read from its start only and may be huge."""

    def __init__(self, table: _Shards, column: str) -> None:
        shards = zip(table.stamps, table.group_sizes, strict=True)
        self._groups = [(stamp, n) for stamp, sizes in shards for n in range(len(sizes))]
        self._starts = [0, *accumulate(size for sizes in table.group_sizes for size in sizes)]
        self._column, self._group, self._next = column, -1, 0
        self._cells: Iterator[Any] = iter(())

    def __call__(self, position: int) -> bytes:
        group = bisect_right(self._starts, position) - 1
        stamp, number = self._groups[group]
        if group != self._group or position < self._next:
            self._group, self._next = group, self._starts[group]
            self._cells = _cells(stamp.path, self._column, number)
        skipped, self._next = position - self._next, position + 1
        with stamp:
            cell = next(islice(self._cells, skipped, None)).as_py()
        if isinstance(cell, dict) and not cell["bytes"] and cell.get("path"):
            with Stamp(file := Path(stamp.path).parent / cell["path"]):
                return file.read_bytes()
        return (cell["bytes"] if isinstance(cell, dict) else cell) or b""


def _cells(path: str, column: str, group: int) -> Iterator[Any]:
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        for batch in file.iter_batches(16, [group], [column], use_threads=False):
            yield from batch[column]
