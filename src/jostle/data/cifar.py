"""The batches of CIFAR-10 and CIFAR-100, in their Python and binary versions."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from jostle.data.labels import Labels
from jostle.data.source import Source
from jostle.errors import InputError

BATCH = re.compile(r"(data_batch_\d|test_batch|train|test)(\.bin)?")
_IMAGE = (3, 32, 32)
_PIXELS = 3 * 32 * 32


def read_cifar(path: Path) -> Source:
    hundred = "batch" not in path.name
    read = _read_binary if path.suffix == ".bin" else _read_python
    try:
        pixels, labels, names = read(path, hundred)
        images = pixels if pixels.ndim == 4 else pixels.reshape(len(labels), *_IMAGE)
        return Source(images, Labels(labels, names))
    except Exception as error:  # a damaged pickle can fail in any way
        raise InputError(
            f"{path} is truncated or is no CIFAR batch ({error}). Download it again, or save its "
            "arrays with numpy.savez(path, x=images, y=labels)."
        ) from error


def _read_binary(path: Path, hundred: bool) -> tuple[Any, Any, list[str] | None]:
    """Read records of a label (CIFAR-100: the superclass, then the class) and the pixels."""
    label_bytes = 2 if hundred else 1
    records = np.fromfile(path, np.uint8).reshape(-1, label_bytes + _PIXELS)
    meta = path.with_name("fine_label_names.txt" if hundred else "batches.meta.txt")
    names = meta.read_text(encoding="utf-8").split() if meta.is_file() else None
    return records[:, label_bytes:], records[:, label_bytes - 1], names


def _read_python(path: Path, hundred: bool) -> tuple[Any, Any, list[str] | None]:
    prefix = "fine_" if hundred else ""
    batch = _unpickle(path)
    meta = path.with_name("meta" if hundred else "batches.meta")
    names = list(_unpickle(meta)[f"{prefix}label_names"]) if meta.is_file() else None
    return batch["data"], batch[f"{prefix}labels"], names


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = _Unpickler(file, encoding="latin1").load()
    return {_rebuilt(key): _rebuilt(value) for key, value in content.items()}


class _Call:
    """Records the arguments and the state that a pickle has for one of NumPy's constructors."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    """Runs nothing that the file names, not even NumPy's constructors."""

    def find_class(self, module: str, name: str) -> Any:
        constructors = ("_reconstruct", "_frombuffer", "scalar", "ndarray", "dtype")
        if module.partition(".")[0] == "numpy" and name in constructors:
            return _Call
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _: text
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which jostle does not run")


def _rebuilt(value: Any) -> Any:
    """Turn recorded calls into arrays and numbers, and bytes into text."""
    match value:
        case list():
            return [_rebuilt(one) for one in value]
        case bytes():
            return value.decode("latin1")
        case _Call(state=(_, shape, dtype, fortran_order, content)):
            return _values(content, dtype).reshape(shape, order="F" if fortran_order else "C")
        case _Call(arguments=(content, dtype, shape, "C" | "F" as order, *_)):  # protocol 5
            return _values(content, dtype).reshape(shape, order=order)
        case _Call(arguments=(dtype, content)):
            return _values(content, dtype).item()
        case _Call():
            raise ValueError("it has an array in an unknown form")
    return value


def _values(content: str | bytes, dtype: _Call) -> Any:
    buffer = content.encode("latin1") if isinstance(content, str) else content
    return np.frombuffer(buffer, dtype.state[1] + dtype.arguments[0])  # byte order and type
