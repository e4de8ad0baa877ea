"""Finished measurements, kept in the output folder so that an interrupted study goes on."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor

from jostle.errors import InputError
from jostle.files import DamagedFileError, held, read_tensors, write_tensors

CACHE_VERSION = 1
"""Raise it with any change to an attack or a study that alters what a key stands for."""

Tensors = dict[str, Tensor]


class Cache:
    def __init__(self, out: Path) -> None:
        self._out, self.folder = out, out / "measurements"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the output folder for one process. Several studies may use it in turn."""
        out = self._out
        if out.is_file() or (out.is_dir() and any(out.iterdir()) and not self.folder.is_dir()):
            raise InputError(f"{out} exists and holds no study. Choose a new or empty folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        with held(self.folder):
            yield

    def path(self, key: object) -> Path:
        """Name a file or folder after `key`, in which attacks count by their `repr`."""
        text = json.dumps([CACHE_VERSION, key], sort_keys=True, default=repr)
        return self.folder / hashlib.sha256(text.encode()).hexdigest()[:32]

    def read(self, key: object) -> Tensors | None:
        """Give the entry under `key`, or None if it is missing or damaged."""
        try:
            return read_tensors(self.path(key).with_suffix(".safetensors"))[0]
        except DamagedFileError:
            return None

    def remember(self, key: object, measure: Callable[[], Tensors]) -> Tensors:
        """Give what `measure` gives, on the CPU. `key` must hold all that this depends on."""
        found = self.read(key)
        if found is None:
            found = {name: tensor.cpu() for name, tensor in measure().items()}
            write_tensors(self.path(key).with_suffix(".safetensors"), found)
        return found
