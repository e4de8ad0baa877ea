"""Where the tables and examples of a run are kept: in memory, or in files."""

import re
import shutil
import tempfile
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from jostle.errors import InputError
from jostle.files import write_whole

Table = dict[str, Tensor]

EXAMPLES = "examples"
"""The one large column. It has a row for each row of its segment that is marked `broken`."""

# Leaves out what file managers add, such as "name (1)", "name copy" and "._name".
_SEGMENT_NAME = re.compile(r"[a-z0-9-]+-[0-9a-f]{12}")


class Store(ABC):
    """Segments: tables that are written once, under the key of the round that made them."""

    def add(self, key: str, table: Table) -> str:
        name = f"{key}-{uuid.uuid4().hex[:12]}"
        self.write(name, table)
        return name

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def table(self, name: str) -> Table:
        """Every column but the examples."""

    @abstractmethod
    def examples(self, name: str, rows: Tensor) -> Tensor: ...

    @abstractmethod
    def whole(self, name: str) -> Table: ...

    @abstractmethod
    def write(self, name: str, table: Table) -> None: ...


class MemoryStore(Store):
    def __init__(self) -> None:
        self._segments: dict[str, Table] = {}

    def names(self) -> list[str]:
        return list(self._segments)

    def table(self, name: str) -> Table:
        return {key: column for key, column in self._segments[name].items() if key != EXAMPLES}

    def examples(self, name: str, rows: Tensor) -> Tensor:
        return self._segments[name][EXAMPLES][rows]

    def whole(self, name: str) -> Table:
        return dict(self._segments[name])

    def write(self, name: str, table: Table) -> None:
        self._segments[name] = table


class DiskStore(Store):
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        stems = (path.stem for path in self.folder.glob("*.safetensors"))
        return sorted(filter(_SEGMENT_NAME.fullmatch, stems))

    def table(self, name: str) -> Table:
        with open_tensors(self._path(name)) as file:
            return {key: file.get_tensor(key).clone() for key in set(file.keys()) - {EXAMPLES}}

    def examples(self, name: str, rows: Tensor) -> Tensor:
        with open_tensors(self._path(name)) as file:
            stored = file.get_slice(EXAMPLES)
            return torch.cat([stored[row : row + 1] for row in rows.tolist()])

    def whole(self, name: str) -> Table:
        return read_tensors(self._path(name))[0]

    def write(self, name: str, table: Table) -> None:
        write_whole(self._path(name), save({k: v.contiguous() for k, v in table.items()}))

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"


class TemporaryStore(DiskStore):
    """Deleted when the last result that uses it is."""

    def __init__(self) -> None:
        super().__init__(Path(tempfile.mkdtemp(prefix="jostle-")))
        # A TemporaryDirectory would warn of this, in whatever code runs when it is collected.
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


def read_tensors(path: Path) -> tuple[Table, dict[str, str]]:
    """A file's tensors and its metadata."""
    with open_tensors(path) as file:
        names = file.keys()
        return {name: file.get_tensor(name).clone() for name in names}, file.metadata()


@contextmanager
def open_tensors(path: Path) -> Iterator[safe_open]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, FileNotFoundError) as error:
        raise InputError(
            f"{path} is damaged or missing ({error}). Delete it and repeat the command that made "
            "the run: the work that it held will be redone."
        ) from None
