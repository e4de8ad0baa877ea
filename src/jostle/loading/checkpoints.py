"""Read weights without running code from the file, and load them strictly."""

import argparse
import zipfile
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from jostle.errors import InputError

State = Mapping[str, Any]

_USUAL_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network")
_WRAPPERS = {"module", "_orig_mod"}  # added by DataParallel and by torch.compile
_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
# Training scripts save their arguments and scores beside the weights. These only hold values.
_PLAIN_VALUES: list[Any] = [
    argparse.Namespace,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    (_NUMPY_SCALAR, "numpy._core.multiarray.scalar"),
    np.dtype,
    *{type(np.dtype(code)) for code in "?efd" + np.typecodes["AllInteger"]},
]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: State

    @classmethod
    def read(cls, path: Path, prefer: str | None = None) -> Self:
        """`prefer` is the key to take from a file with several sets of weights."""
        return cls(path, _state_in(_read_file(path), path, prefer))

    def load_into(self, model: nn.Module) -> None:
        wanted = model.state_dict()
        state = self.named_like(model)
        try:
            outcome = model.load_state_dict(state, strict=False)
        except RuntimeError as error:
            lines = [line.strip() for line in str(error).splitlines()[1:]] or [str(error)]
            raise self._misfit(lines[0].rstrip(".")) from None
        # safetensors stores tied weights under one of their names.
        loaded = {wanted[key].data_ptr() for key in state if isinstance(wanted.get(key), Tensor)}
        missing = [key for key in outcome.missing_keys if wanted[key].data_ptr() not in loaded]
        self.require_none(missing=missing, unexpected=outcome.unexpected_keys)

    def fill(self, build: Callable[..., nn.Module]) -> nn.Module:
        """A hub's architecture with these weights, and with as many classes as they have."""
        model = build()
        if (classes := self.classes_for(model)) != classes_of(model):
            model = build(num_classes=classes)
        self.load_into(model)
        return model

    def classes_for(self, model: nn.Module) -> int:
        head = self.named_like(model).get(next(reversed(model.state_dict())))
        return classes_of(model) if head is None else len(torch.atleast_1d(head))

    def require_none(self, **keys_by_fault: Collection[str]) -> None:
        faults = [
            f"{len(keys)} {fault} ({', '.join(sorted(keys)[:3])}{', …' if len(keys) > 3 else ''})"
            for fault, keys in keys_by_fault.items()
            if keys
        ]
        if faults:
            raise self._misfit(f"of the keys, {' and '.join(faults)}")

    def named_like(self, model: nn.Module) -> dict[str, Any]:
        """Without wrappers' names, and without a prefix that all keys have but the model lacks."""
        wanted = model.state_dict()
        own_name = {_unwrapped(key): key for key in wanted}
        state = {_unwrapped(key): value for key, value in self.state.items()}
        if len(own_name) < len(wanted) or len(state) < len(self.state):
            return dict(self.state)
        while own_name.keys().isdisjoint(state):
            if len({key.partition(".")[0] for key in state}) > 1 or any(
                "." not in k for k in state
            ):
                return dict(self.state)
            state = {key.partition(".")[2]: value for key, value in state.items()}
        return {own_name.get(key, key): value for key, value in state.items()}

    def _misfit(self, how: str) -> InputError:
        return InputError(
            f"{self.path} does not fit the model: {how}. Check that --model builds the "
            "architecture that was trained."
        )


def classes_of(model: nn.Module) -> int:
    """Of a hub's classifier, whose last weights are those of its head."""
    return len(torch.atleast_1d(next(reversed(model.state_dict().values()))))


def plain_values_allowed() -> AbstractContextManager[None]:
    """Lets `torch.load` with `weights_only` read the scores that are saved beside weights."""
    return torch.serialization.safe_globals(_PLAIN_VALUES)


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _read_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except OSError as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error.strerror}.") from None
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
        if start[8:9] == b"{":  # safetensors: eight bytes of length, then JSON
            return safetensors.torch.load_file(path)
        # Given a path, torch.load would choose the format by the file's suffix.
        with plain_values_allowed(), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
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
            return any(
                n.endswith(("/constants.pkl", "/archive_format")) for n in archive.namelist()
            )
    except zipfile.BadZipFile:
        return False


def _state_in(content: Any, path: Path, prefer: str | None) -> State:
    if _is_state(content):
        return content
    entries = content.items() if isinstance(content, Mapping) else ()
    found = {str(key): value for key, value in entries if _is_state(value)}
    if prefer in found:
        return found[prefer]
    usual = [key for key in found if key in _USUAL_KEYS]
    averaged = [key for key in found if "ema" in key.lower().split("_")]
    choices = usual + averaged if usual else list(found)
    if len(choices) == 1:
        return found[choices[0]]
    if choices:
        raise InputError(
            f"{path} holds several sets of weights: {', '.join(choices)}. Save the one to evaluate "
            f"alone, e.g. torch.save(torch.load(old)[{choices[0]!r}], new)."
        )
    raise InputError(
        f"{path} holds no state dict. Save one with torch.save(model.state_dict(), …)."
    )


def _is_state(content: Any) -> bool:
    return (
        isinstance(content, Mapping)
        and len(content) > 0
        and all(
            isinstance(key, str) and (isinstance(value, Tensor) or key.endswith("_extra_state"))
            for key, value in content.items()
        )
    )
