"""Parquet files: tables of features, or encoded images as Hugging Face stores them."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from jostle.data.columns import INPUT_NAMES, Choice, find_column
from jostle.data.disk import Stamp
from jostle.data.features import Table, read_features
from jostle.data.labels import LabelColumn
from jostle.data.source import Source
from jostle.errors import InputError

_SPLIT = re.compile(r"(?:^|[-_])(train|test|validation|valid|val)(?=[-_.])")


def read_parquet(paths: Sequence[Path], choice: Choice) -> Source:
    splits = sorted({found[1] for path in paths if (found := _SPLIT.search(path.name))})
    if len(splits) > 1 or len({path.parent for path in paths}) > 1:
        example = paths[0].parent / f"{''.join(splits[:1])}*.parquet"
        raise InputError(
            f"These Parquet files hold several splits. Name one, as in --data '{example}'. If they "
            "are one table, partitioned by a column, join them with "
            "pandas.read_parquet(folder).to_parquet('all.parquet')."
        )
    stamps = [Stamp(path) for path in paths]
    with _opened(stamps[0]) as file:
        schema = file.schema_arrow
    columns, kept = schema.names, choice.kept(schema.names)
    if not (images := [columns[n] for n in kept if _holds_bytes(schema.field(n).type)]):
        return read_features(_Shards(stamps), choice)
    image = images[0] if len(images) == 1 else find_column(images, INPUT_NAMES, "inputs", paths[0])
    label = columns[choice.label(columns, kept, paths[0])]
    table = _Shards(stamps, [label])
    sizes = zip(paths, np.diff(table.starts), strict=True)
    names = [f"{path.name}#{row}" for path, size in sizes for row in range(size)]
    # Classes of images are always sorted, as in ImageFolder and in the models trained on them.
    labels = replace(table.labels(0), categories=(), ordered=False)
    doubts = choice.doubts(label, [columns[n] for n in kept])
    return Source(_ImageReader(stamps, image), labels, names, doubts)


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
    """All or some `columns` of one table, from one or more files."""

    def __init__(self, stamps: Sequence[Stamp], columns: list[str] | None = None) -> None:
        self.path, self._stamps, shards = Path(stamps[0].path), stamps, []
        for stamp in stamps:
            with _opened(stamp) as file:
                shards.append(file.read(columns))
        self.starts = np.cumsum([0, *map(len, shards)])
        if self.starts[-1] == 0:
            raise InputError(f"{self.path} has no rows. It needs one for each sample.")
        try:
            self._table = pa.concat_tables(shards, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"Cannot join the columns in {self.path.parent}: {error}.") from None
        schema = shards[0].schema
        self.columns, self._pandas = schema.names, schema.pandas_metadata or {}
        self._hugging_face = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        self.index_columns = [n for n in self._pandas.get("index_columns", ()) if n in self.columns]

    def values(self, column: int) -> list[Any]:
        return self._table[column].to_pylist()

    def numbers(self, columns: Sequence[int]) -> list[NDArray[Any]]:
        return [_as_numbers(self._table[column]) for column in columns]

    def labels(self, column: int) -> LabelColumn:
        name, cells = self.columns[column], self._table[column]
        about = self._hugging_face.get("info", {}).get("features", {}).get(name, {})
        labels = LabelColumn(self.values(column), self.place, name, about.get("names"))
        # Only pandas's dictionaries state an order. Others are in the order of first appearance.
        by_pandas = any(one["name"] == name for one in self._pandas.get("columns", ()))
        if pa.types.is_dictionary(cells.type) and (cells.type.ordered or by_pandas):
            orders = {tuple(chunk.dictionary.to_pylist()) for chunk in cells.chunks}
            if len(orders) == 1:
                return replace(labels, categories=orders.pop(), ordered=cells.type.ordered)
        return labels

    def place(self, row: int) -> str:
        shard = bisect_right(self.starts, row) - 1
        return f"Row {row - self.starts[shard]} of {self._stamps[shard].path}"


def _as_numbers(cells: Any) -> NDArray[Any]:
    if pa.types.is_boolean(cells.type) and not cells.null_count:
        return cells.to_numpy()
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    if any(is_kind(cells.type) for is_kind in kinds):
        return cells.cast(pa.float64(), safe=False).to_numpy()
    return np.full(len(cells), np.nan)


class _ImageReader:
    """Streams a row group forwards, since it can be read from its start only and may be huge."""

    def __init__(self, stamps: Sequence[Stamp], column: str) -> None:
        self._groups, self._starts = [], [0]
        for stamp in stamps:
            with _opened(stamp) as file:
                for number in range(file.num_row_groups):
                    self._groups.append((stamp, number))
                    self._starts.append(self._starts[-1] + file.metadata.row_group(number).num_rows)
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
