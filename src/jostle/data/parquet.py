"""Parquet files: tables of features, or encoded images as Hugging Face stores them."""

import io
import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jostle.data.columns import INPUT_NAMES, Choice, find_column, listed
from jostle.data.features import IGNORE, Roles
from jostle.data.label_text import read_categories, read_labels
from jostle.data.source import ArraySource, ImageSource, Labels
from jostle.data.stamps import Stamp
from jostle.errors import InputError

_SPLIT = re.compile(r"(?:^|[-_])(train|test|validation|valid|val)(?=[-_.])")


def read_parquet(paths: Sequence[Path], choice: Choice) -> ArraySource | ImageSource:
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
    stamps = [Stamp(path) for path in paths]
    schemas, sizes = [], []
    for stamp in stamps:
        with _opened(stamp) as file:
            schemas.append(file.schema_arrow)
            sizes.append([file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)])
    starts = [0, *accumulate(map(sum, sizes))]
    if starts[-1] == 0:
        raise InputError(f"{paths[0]} has no rows. It needs one for each sample.")

    def place(row: int) -> str:
        shard = bisect_right(starts, row) - 1
        return f"Row {row - starts[shard]} of {paths[shard]}"

    columns = choice.kept(schemas[0].names, paths[0])
    if (image := _image_column(schemas[0], columns, paths[0])) is None:
        return _features(stamps, schemas[0], choice, place)
    label = choice.label(columns, paths[0])
    groups, names = [], []
    for path, stamp, rows in zip(paths, stamps, sizes, strict=True):
        groups += [(stamp, image, group, count) for group, count in enumerate(rows)]
        names += [f"{path.name}#{row}" for row in range(sum(rows))]
    # Images keep their sorted order, on which the first release has trained models.
    labels = _labels(stamps, schemas[0], label, place, categories=())
    labels = replace(labels, disputed=bool(_categories(stamps, schemas[0], label)))
    return ImageSource(_Cursor(groups), names, labels, choice.doubts(label, columns))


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


def _chunks(stamps: Sequence[Stamp], column: str) -> Iterator[Any]:
    for stamp in stamps:
        with _opened(stamp) as file:
            if column not in file.schema_arrow.names:
                raise InputError(f"{stamp.path} lacks the column {column!r} of the other files.")
            chunks = file.read([column])[column].chunks
        yield from chunks


def _values(stamps: Sequence[Stamp], column: str) -> list[Any]:
    return [value for chunk in _chunks(stamps, column) for value in chunk.to_pylist()]


def _labels(
    stamps: Sequence[Stamp],
    schema: Any,
    column: str,
    place: Callable[[int], str],
    categories: Sequence[str],
) -> Labels:
    values = _values(stamps, column)
    if None in values:
        raise InputError(f"{place(values.index(None))} has no label. Give one in every row.")
    if not isinstance(values[0], str):
        return Labels(values, _class_names(schema, column), column=column)
    if categories:
        labels = read_categories(values, categories, schema.field(column).type.ordered, place)
    else:
        labels = read_labels(values, place)
    return replace(labels, column=column)


def _categories(stamps: Sequence[Stamp], schema: Any, column: str) -> Sequence[str]:
    """Those of a pandas Categorical. Other dictionaries are in the order of first appearance."""
    kind, described = schema.field(column).type, (schema.pandas_metadata or {}).get("columns", ())
    by_pandas = any(one["name"] == column for one in described)
    if not pa.types.is_dictionary(kind) or not (kind.ordered or by_pandas):
        return ()
    found = {tuple(chunk.dictionary.to_pylist()) for chunk in _chunks(stamps, column)}
    return found.pop() if len(found) == 1 else ()


def _features(
    stamps: Sequence[Stamp], schema: Any, choice: Choice, place: Callable[[int], str]
) -> ArraySource:
    names, where = schema.names, stamps[0].path
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    roles = Roles.of(names, lambda column: _values(stamps, names[column]), choice, where, index)
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    fields = [schema.field(column) for column in roles.features]
    if other := [one.name for one in fields if not any(kind(one.type) for kind in kinds)]:
        raise InputError(
            f"In {where}, these columns hold neither numbers nor encoded images: {listed(other)}. "
            f"Encode them as the model expects, with one number to a cell. {IGNORE}"
        )
    label = names[roles.label]
    labels = _labels(stamps, schema, label, place, _categories(stamps, schema, label))
    rows = np.empty((len(labels.numbers), len(fields)))
    for column, field in enumerate(fields):
        chunks = (chunk.cast(pa.float64(), safe=False) for chunk in _chunks(stamps, field.name))
        rows[:, column] = pa.chunked_array(chunks, pa.float64()).to_numpy()
    return roles.source(rows, labels, place)


class _Cursor:
    """Streams a row group forwards, since it can be read from its start only and may be huge."""

    def __init__(self, groups: Sequence[tuple[Stamp, str, int, int]]) -> None:
        self._groups = groups
        self._starts = [0, *accumulate(rows for *_, rows in groups)]
        self._group, self._next = -1, 0
        self._cells: Iterator[Any] = iter(())

    def __call__(self, position: int) -> IO[bytes]:
        group = bisect_right(self._starts, position) - 1
        stamp, column, number, _ = self._groups[group]
        path = Path(stamp.path)
        if group != self._group or position < self._next:
            self._group, self._next = group, self._starts[group]
            self._cells = _cells(path, column, number)
        skipped, self._next = position - self._next, position + 1
        with stamp:
            cell = next(islice(self._cells, skipped, None)).as_py()
        if isinstance(cell, dict) and not cell["bytes"] and cell.get("path"):
            with Stamp(file := path.parent / cell["path"]):
                return io.BytesIO(file.read_bytes())
        return io.BytesIO((cell["bytes"] if isinstance(cell, dict) else cell) or b"")


def _cells(path: Path, column: str, group: int) -> Iterator[Any]:
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        for batch in file.iter_batches(16, [group], [column], use_threads=False):
            yield from batch[column]


def _image_column(schema: Any, columns: Sequence[str], path: Path) -> str | None:
    def holds_bytes(kind: Any) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    found = [field.name for field in schema if field.name in columns and holds_bytes(field.type)]
    if not found:
        return None
    return found[0] if len(found) == 1 else find_column(found, INPUT_NAMES, "inputs", path)


def _class_names(schema: Any, label: str) -> list[str] | None:
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return metadata.get("info", {}).get("features", {}).get(label, {}).get("names")
