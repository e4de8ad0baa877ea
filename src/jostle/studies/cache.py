"""Finished measurements, kept in the output folder so that an interrupted study goes on."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save

from jostle.errors import InputError
from jostle.files import held, write_whole
from jostle.results.store import Table as Tensors

CACHE_VERSION = 1
"""Raise it with any change to an attack or a study that alters what a key stands for."""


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
        """A name, without a suffix, for all that `key` decides. Attacks count by their `repr`."""
        text = json.dumps([CACHE_VERSION, key], sort_keys=True, default=repr)
        return self.folder / hashlib.sha256(text.encode()).hexdigest()[:32]

    def remember(self, key: object, measure: Callable[[], Tensors]) -> Tensors:
        """What `measure` gives, on the CPU. `key` must hold everything that it depends on."""
        path = self.path(key).with_suffix(".safetensors")
        try:
            return load(path.read_bytes())
        except (FileNotFoundError, SafetensorError):
            pass  # a damaged measurement is made again
        found = {name: tensor.cpu().contiguous().clone() for name, tensor in measure().items()}
        write_whole(path, save(found))
        return found
