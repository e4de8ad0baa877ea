"""Read a file of weights without running code from it."""

import argparse
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.files import read_tensors

_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
# Training scripts save their arguments and scores beside the weights. These only hold values.
_PLAIN_VALUES: list[Any] = [
    argparse.Namespace,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    (_NUMPY_SCALAR, "numpy._core.multiarray.scalar"),
    np.dtype,
    *{type(np.dtype(code)) for code in "?efd" + np.typecodes["AllInteger"]},
]


def read_weights(path: Path, prefer: Sequence[str] = ()) -> tuple[dict[str, Any], dict[str, str]]:
    """A file's weights and metadata. The key of a nested state dict becomes a prefix of its keys.

    If the file has a state dict under one of the keys in `prefer`, only the first such is read.
    """
    content, metadata = _read(path)
    if _is_state(content):
        return dict(content), metadata
    entries = content.items() if isinstance(content, Mapping) else ()
    states = {name: state for name, state in entries if _is_state(state)}
    if not states:
        raise InputError(
            f"{path} holds no state dict. Save one with torch.save(model.state_dict(), …)."
        )
    names = [name for name in prefer if name in states][:1] or states
    return {f"{name}.{key}": value for name in names for key, value in states[name].items()}, {}


def plain_values_allowed() -> AbstractContextManager[None]:
    """Let `torch.load` with `weights_only` read the scores that are saved beside weights."""
    return torch.serialization.safe_globals(_PLAIN_VALUES)


def _read(path: Path) -> tuple[Any, dict[str, str]]:
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except OSError as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error.strerror}.") from None
    if start[8:9] == b"{":  # safetensors: eight bytes of length, then JSON
        return read_tensors(
            path,
            "If it was truncated, download or copy it again. If jostle train wrote it, repeat that "
            "command, which writes it anew.",
        )
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    if b"<html" in start.lower() or b"<!doctype html" in start.lower():
        raise InputError(
            f"{path} is an HTML page, not weights: the download saved a sign-in or error page. "
            "Download the file itself."
        )
    unsafe = InputError(
        f"{path} holds Python objects besides weights, and jostle runs no code from a file. Save "
        "model.state_dict() instead, or load the file in the function that --model names."
    )
    if _is_program(path):
        raise unsafe
    try:
        # Given a path, torch.load would choose the format by the file's suffix.
        with plain_values_allowed(), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True), {}
    except Exception as error:  # a damaged pickle can fail in any way
        if "GLOBAL" in str(error) or "safe_globals" in str(error):
            raise unsafe from error
        raise InputError(
            f"{path} is truncated or damaged, or is neither safetensors nor a PyTorch state dict. "
            "Download or save it again."
        ) from error


def _is_program(path: Path) -> bool:
    """Whether TorchScript or torch.export wrote the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        return False
    return any(name.endswith(("/constants.pkl", "/archive_format")) for name in names)


def _is_state(content: object) -> bool:
    entries = content.items() if isinstance(content, Mapping) else ()
    return len(entries) > 0 and all(
        isinstance(key, str) and (isinstance(value, Tensor) or key.endswith("_extra_state"))
        for key, value in entries
    )
