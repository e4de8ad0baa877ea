"""Files that appear whole and carry a checksum, and folders that one process holds."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from jostle.errors import InputError

_CHECKSUM = "jostle.checksum"  # other tools' weights may have a key "checksum"
_RESTORE = "Restore it from a copy."
_MISMATCH = "it does not match its checksum"


class DamagedFileError(InputError):
    """A stored file is missing, cannot be parsed, or does not match its checksum."""

    def __init__(self, path: Path, cause: object, cure: str) -> None:
        super().__init__(path, str(cause), cure)  # as given, so that it can be sent to other ranks

    def __str__(self) -> str:
        return "{} is damaged or missing ({}). {}".format(*self.args)


def write_whole(path: Path, content: bytes) -> None:
    """After a crash or a full disk, `path` holds either its old content or all of the new."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_whole(path, json.dumps(content, indent=2).encode() + b"\n")


def write_checked_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a JSON object with one more key, which holds a checksum of the others."""
    plain = json.loads(json.dumps(content))
    write_json(path, plain | {_CHECKSUM: _checksum({}, plain)})


def read_checked_json(path: Path, cure: str = _RESTORE) -> dict[str, Any]:
    """Read a JSON object, and check it as `read_tensors` does."""
    try:
        content = {**json.loads(path.read_bytes())}
    except (ValueError, TypeError, FileNotFoundError) as error:
        raise DamagedFileError(path, error, cure) from None
    if content.pop(_CHECKSUM, None) not in (None, _checksum({}, content)):
        raise DamagedFileError(path, _MISMATCH, cure)
    return content


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None
) -> None:
    """Write a safetensors file whose metadata holds a checksum of all else in it."""
    # Copies, since safetensors refuses tensors that share memory or are not contiguous.
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    metadata = dict(metadata or {})
    write_whole(path, save(copies, metadata | {_CHECKSUM: _checksum(copies, metadata)}))


def read_tensors(path: Path, cure: str = _RESTORE) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Read a file's tensors and metadata. A file of an earlier release has no checksum to check.

    Raises:
        DamagedFileError: Its message names the file and ends in `cure`.
    """
    try:
        with safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (SafetensorError, FileNotFoundError) as error:
        raise DamagedFileError(path, error, cure) from None
    if metadata.pop(_CHECKSUM, None) not in (None, _checksum(tensors, metadata)):
        raise DamagedFileError(path, _MISMATCH, cure)
    return tensors, metadata


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> str:
    """SHA-256 of the metadata, and of the tensors' names, types, shapes and values."""
    layout = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([metadata, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other processes out. The system lets go of the folder if this one dies."""
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is working in {folder}. Wait for it, or choose another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()
