"""Tensors that other programs saved. Reading a file runs no code from it."""

import argparse
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from jostle.data.arrays import Arrays, Bounds
from jostle.data.columns import INPUT_NAMES, matching
from jostle.data.samples import Samples
from jostle.errors import InputError
from jostle.files import read_tensors
from jostle.names import listed

_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
PLAIN_VALUES: list[Any] = [
    argparse.Namespace,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    (_NUMPY_SCALAR, "numpy._core.multiarray.scalar"),
    np.dtype,
    *{type(np.dtype(code)) for code in "?efd" + np.typecodes["AllInteger"]},
]
"""What `torch.load` may build besides tensors: scripts save their arguments and scores too."""
_NAMES = (
    "x_adv adv_x x_test_adv adv advs adv_complete adv_images adv_inputs adv_examples adversarial "
    "adversarials adversarial_examples examples",
)
_CURE = "Save the examples alone, with numpy.save(path, x_adv) or torch.save(x_adv, path)."


def read_saved(path: Path, flag: str, cure: str) -> tuple[Any, dict[str, str]]:
    """Read what NumPy, safetensors or torch.save wrote, and its metadata."""
    try:
        with path.open("rb") as file:
            start = file.read(40)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path in {flag}.") from None
    if start[8:9] == b"{":  # safetensors: eight bytes of length, then JSON
        return read_tensors(
            path,
            "If it was truncated, download or copy it again. If jostle train wrote it, repeat that "
            "command, which writes it anew.",
        )
    try:
        return _load(path), {}
    except Exception as error:  # a damaged pickle can fail in any way
        signs = ("GLOBAL", "safe_globals", "Python objects", "TorchScript")
        if any(sign in str(error) for sign in signs):
            raise InputError(
                f"{path} holds Python objects, and jostle runs no code from a file. {cure}"
            ) from error
        raise InputError(
            f"{path} is truncated or damaged, or is no file of tensors. It begins with {start!r}. "
            f"Download it again; in a Git clone, run `git lfs pull`. {cure}"
        ) from error


def read_array(path: Path, meaning: str) -> Tensor:
    try:
        return torch.from_numpy(np.load(path.expanduser(), allow_pickle=False))
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise InputError(f"Cannot read {path} ({error}). Save {meaning} with numpy.save.") from None


def read_candidates(path: Path, data: Samples, total: int, layout: str, bounds: Bounds) -> Tensor:
    """Read an example for each input. The file has their rows, or those of all `total` samples."""
    content, _ = read_saved(path.expanduser(), "--examples", _CURE)
    rows = _the_examples(dict(_arrays_in(content)), path)
    if len(rows) not in (len(data), total):
        whole = "" if data.origin is None else f" after --limit and {total} before"
        raise InputError(
            f"{path} has {len(rows)} rows, but the data has {len(data)} samples{whole}. Save one "
            "for each, in the data's order, with the input itself where there is no example, or "
            "set --limit to the number of samples that were attacked."
        )
    index = torch.arange(len(data)) if data.origin is None or len(rows) < total else data.origin
    try:
        arrays = Arrays(rows, _layout(rows.shape[1:], data.shape[1:], layout), bounds)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None
    if arrays.shape[1:] != data.shape[1:]:
        raise InputError(
            f"The examples in {path} have shape {rows.shape[1:]}, but the inputs have "
            f"{data.shape[1:]}. Save them as the model takes them, after any scaling and cropping."
        )
    return arrays.inputs(index)


def _load(path: Path) -> Any:
    if path.suffix.lower() == ".npy":
        return np.load(path, mmap_mode="r", allow_pickle=False)
    with path.open("rb") as file:  # given a path, torch.load would choose a format by its suffix
        if path.suffix.lower() != ".npz":
            with warnings.catch_warnings(), torch.serialization.safe_globals(PLAIN_VALUES):
                warnings.filterwarnings("ignore", ".*TorchScript")  # which is then refused
                return torch.load(file, map_location="cpu", weights_only=True)
        archive, arrays = np.load(file, allow_pickle=False), {}
        for key in archive.files:
            with suppress(ValueError):  # pickled objects, such as an attack's settings
                arrays[key] = archive[key]
        return arrays


def _arrays_in(content: Any, name: str = "") -> list[tuple[str, NDArray[Any]]]:
    """Collect the arrays of two or more axes, which leaves out labels and scores."""
    if isinstance(content, Mapping | list | tuple):
        items = content.items() if isinstance(content, Mapping) else enumerate(content)
        prefix = f"{name}/" if name else ""
        return [found for key, value in items for found in _arrays_in(value, f"{prefix}{key}")]
    if isinstance(content, Tensor):
        is_foreign = content.dtype == torch.bfloat16  # to NumPy
        content = (content.float() if is_foreign else content).to_dense().numpy(force=True)
    return [(name, content)] if isinstance(content, np.ndarray) and content.ndim > 1 else []


def _the_examples(arrays: Mapping[str, NDArray[Any]], path: Path) -> NDArray[Any]:
    if not arrays:
        raise InputError(f"{path} holds no array of numbers with a row for each sample. {_CURE}")
    names = matching(arrays, _NAMES)
    if not names and (usual := matching(arrays, INPUT_NAMES)):
        # Beside another array of its size, x is more likely the clean inputs.
        names = [name for name, array in arrays.items() if array.size == arrays[usual[0]].size]
    names = names or list(arrays)
    if len(names) > 1:
        raise InputError(
            f"{path} holds several arrays that could be the examples: {listed(names)}. Save them "
            "as one array, alone or under the key 'x_adv'."
        )
    return arrays[names[0]]


def _layout(stored: tuple[int, ...], wanted: tuple[int, ...], given: str) -> str:
    """Choose the layout that gives the inputs' shape. --layout counts only if several do."""
    shapes = {"as-stored": stored, "grey": (1, *stored)}
    if len(stored) == 3 or given == "channels-last":
        shapes["channels-last"] = (stored[-1], *stored[:-1])
    fitting = [layout for layout, shape in shapes.items() if shape == wanted] or ["as-stored"]
    return fitting[0] if len(fitting) == 1 else given
