"""The batches of CIFAR-10 and CIFAR-100, in their Python and binary versions."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from jostle.data.source import ArraySource, Labels
from jostle.data.stamps import Stamp
from jostle.errors import InputError

BATCH = re.compile(r"(data_batch_\d|test_batch|train|test)(\.bin)?")
_IMAGE = (3, 32, 32)
_PIXELS = 3 * 32 * 32


def read_cifar(path: Path) -> ArraySource:
    hundred = "batch" not in path.name
    read = _read_binary if path.suffix == ".bin" else _read_python
    with Stamp(path):
        try:
            pixels, labels, names = read(path, hundred)
            return ArraySource(pixels.reshape(len(labels), *_IMAGE), Labels(labels, names))
        except Exception as error:  # a damaged pickle can fail in any way
            raise InputError(
                f"{path} is truncated or is no CIFAR batch ({error}). Download it again."
            ) from error


def _read_binary(path: Path, hundred: bool) -> tuple[Any, Any, list[str] | None]:
    """A record is the label (CIFAR-100: the coarse one, then the fine one) and the pixels."""
    label_bytes = 2 if hundred else 1
    records = np.fromfile(path, np.uint8).reshape(-1, label_bytes + _PIXELS)
    meta = path.with_name("fine_label_names.txt" if hundred else "batches.meta.txt")
    names = meta.read_text(encoding="utf-8").split() if meta.is_file() else None
    return records[:, label_bytes:], records[:, label_bytes - 1], names


def _read_python(path: Path, hundred: bool) -> tuple[Any, Any, list[str] | None]:
    prefix = "fine_" if hundred else ""
    batch = _unpickle(path)
    meta = path.with_name("meta" if hundred else "batches.meta")
    names = _unpickle(meta)[f"{prefix}label_names"] if meta.is_file() else None
    _, _, _, fortran_order, content = batch["data"].state
    content = content.encode("latin1") if isinstance(content, str) else content
    flat = np.frombuffer(content, np.uint8)
    pixels = flat.reshape(_PIXELS, -1).T if fortran_order else flat.reshape(-1, _PIXELS)
    return pixels, batch[f"{prefix}labels"], names


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return _InertUnpickler(file, encoding="latin1").load()


class _Inert:
    """Stands in for NumPy's constructors, and only remembers the state that it is given."""

    def __init__(self, *_: Any) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which jostle does not run")
