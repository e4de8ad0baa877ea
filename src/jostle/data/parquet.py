"""Parquet files as Hugging Face stores image sets: encoded images beside class numbers."""

import io
import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from jostle.data.columns import INPUT_NAMES, LABEL_NAMES, find_column
from jostle.data.source import ImageSource, Labels
from jostle.errors import InputError

_SPLIT = re.compile(r"(?:^|[-_])(train|test|validation|valid|val)(?=[-_.])")


def read_parquet(paths: Sequence[Path]) -> ImageSource:
    splits = sorted({m[1] for path in paths if (m := _SPLIT.search(path.name))})
    folders = {path.parent for path in paths}
    if len(splits) > 1 or len(folders) > 1:
        example = paths[0].parent / (f"{splits[0]}*.parquet" if len(splits) > 1 else "*.parquet")
        raise InputError(
            f"These Parquet files hold several splits or versions. Name one, as in "
            f"--data '{example}'."
        )
    groups, names, columns = [], [], []
    for path in paths:
        try:
            with pq.ParquetFile(path) as file:
                schema = file.schema_arrow
                image = _image_column(schema, path)
                label = find_column(schema.names, LABEL_NAMES, "labels", path)
                columns += file.read([label])[label].chunks
                for group in range(file.num_row_groups):
                    groups.append((path, image, group, file.metadata.row_group(group).num_rows))
                names += [f"{path.name}#{row}" for row in range(file.metadata.num_rows)]
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{path} is truncated or is no Parquet file ({error}). Download it again; in a "
                "Git clone, run `git lfs pull`."
            ) from error
    values = [value for chunk in columns for value in chunk.to_pylist()]
    if not values or None in values:
        raise InputError(f"{paths[0]} needs at least one row, and a label in every row.")
    if isinstance(values[0], str):
        return ImageSource(_Cursor(groups), names, Labels.from_text(values))
    return ImageSource(_Cursor(groups), names, Labels(values, _class_names(schema, label)))


class _Cursor:
    """Streams a row group forwards, since it can be read from its start only and may be huge."""

    def __init__(self, groups: Sequence[tuple[Path, str, int, int]]) -> None:
        self._groups = groups
        self._starts = [0, *accumulate(rows for *_, rows in groups)]
        self._group, self._next = -1, 0
        self._cells: Iterator[Any] = iter(())

    def __call__(self, position: int) -> IO[bytes]:
        group = bisect_right(self._starts, position) - 1
        path, column, number, _ = self._groups[group]
        if group != self._group or position < self._next:
            self._group, self._next = group, self._starts[group]
            self._cells = _cells(path, column, number)
        skipped, self._next = position - self._next, position + 1
        cell = next(islice(self._cells, skipped, None)).as_py()
        if isinstance(cell, dict) and not cell["bytes"] and cell.get("path"):
            return (path.parent / cell["path"]).open("rb")
        return io.BytesIO((cell["bytes"] if isinstance(cell, dict) else cell) or b"")


def _cells(path: Path, column: str, group: int) -> Iterator[Any]:
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        for batch in file.iter_batches(16, [group], [column], use_threads=False):
            yield from batch[column]


def _image_column(schema: Any, path: Path) -> str:
    def holds_bytes(kind: Any) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    found = [field.name for field in schema if holds_bytes(field.type)]
    if not found:
        raise InputError(
            f"{path} has no column of encoded images, only {', '.join(schema.names)}. Save other "
            "inputs as .npz."
        )
    return found[0] if len(found) == 1 else find_column(found, INPUT_NAMES, "inputs", path)


def _class_names(schema: Any, label: str) -> list[str] | None:
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return metadata.get("info", {}).get("features", {}).get(label, {}).get("names")
