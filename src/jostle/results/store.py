"""Where the tables and examples of a run are kept: in memory, or in files."""

import re
import shutil
import tempfile
import uuid
import weakref
from abc import ABC, abstractmethod
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from jostle.files import DamagedFileError, read_tensors, write_tensors

Table = dict[str, Tensor]

EXAMPLES = "examples"
"""The one large column. It has a point for each row of its segment that is marked `stored`."""

REDO = "Delete it and repeat the command that made the run. Only the work that it held is redone."

# Leaves out what file managers add, such as "name (1)", "name copy" and "._name".
_SEGMENT_NAME = re.compile(r"[a-z0-9-]+-[0-9a-f]{12}")


class Store(ABC):
    """Holds segments, which are tables of outcomes that are written once."""

    def add(self, kind: str, table: Table) -> str:
        """Write a new segment, and return its name."""
        name = f"{kind}-{uuid.uuid4().hex[:12]}"
        self.write(name, table)
        return name

    def examples(self, name: str, rows: Tensor) -> Tensor:
        return self.read(name)[EXAMPLES][rows]

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def read(self, name: str) -> Table: ...

    @abstractmethod
    def write(self, name: str, table: Table) -> None: ...


class MemoryStore(Store):
    def __init__(self) -> None:
        self._segments: dict[str, Table] = {}

    def names(self) -> list[str]:
        return list(self._segments)

    def read(self, name: str) -> Table:
        return dict(self._segments[name])

    def write(self, name: str, table: Table) -> None:
        self._segments[name] = table


class DiskStore(Store):
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._checked: set[str] = set()

    def names(self) -> list[str]:
        stems = (path.stem for path in self.folder.glob("*.safetensors"))
        return sorted(filter(_SEGMENT_NAME.fullmatch, stems))

    def read(self, name: str) -> Table:
        table = read_tensors(self.path(name), REDO)[0]
        self._checked.add(name)
        return table

    def examples(self, name: str, rows: Tensor) -> Tensor:
        """Read only those rows, once the whole file has been checked."""
        if name not in self._checked:
            return super().examples(name, rows)
        try:
            with safe_open(self.path(name), "pt") as file:
                return file.get_tensor(EXAMPLES)[rows]  # the tensor is mapped, and not read
        except (SafetensorError, FileNotFoundError) as error:
            raise DamagedFileError(self.path(name), error, REDO) from None

    def write(self, name: str, table: Table) -> None:
        write_tensors(self.path(name), table)

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"


class TemporaryStore(DiskStore):
    """Deleted when the last result that uses it is."""

    def __init__(self) -> None:
        super().__init__(Path(tempfile.mkdtemp(prefix="jostle-")))
        # A TemporaryDirectory would warn of this, in whatever code runs when it is collected.
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
