"""How far an evaluation has come, and the file that lets it resume."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from jostle.errors import InputError
from jostle.runs.fingerprints import fingerprint

FORMAT = "jostle.autoattack-state"
VERSION = 1
UNBROKEN, WRONG_ALREADY = -2, -1

_SAVE_SECONDS = 30
_START_OVER = "Give another state_path, or delete the file to start over."


@dataclass
class Standing:
    """One row per sample. All but `examples` are on the CPU."""

    clean_logits: Tensor
    predictions: Tensor
    broken_in: Tensor
    """The number of the stage, `WRONG_ALREADY` or `UNBROKEN`."""
    runs_done: Tensor
    flat_in: Tensor
    """The last stage that read a zero gradient, or −1."""
    examples: Tensor

    @classmethod
    def fresh(cls, x: Tensor, y: Tensor, logits: Tensor) -> Self:
        predictions, zeros = logits.argmax(1), torch.zeros_like(y)
        broken_in = torch.where(predictions == y, UNBROKEN, WRONG_ALREADY)
        return cls(logits, predictions, broken_in, zeros, zeros - 1, x.clone())

    def accuracy_after(self, stage: int) -> float:
        standing = (self.broken_in == UNBROKEN) | (self.broken_in > stage)
        return int(standing.sum()) / len(standing)


class StateFile:
    """A safetensors file that is renamed into place. Its header says which run it belongs to."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._header: dict[str, str] = {}
        self._saved: dict[str, Tensor] = {}
        self._due = 0.0
        if self.path.exists() and (self.path.is_dir() or self.path.stat().st_size):
            self._read()

    @property
    def seed(self) -> int | None:
        return int(self._header["seed"]) if self._header else None

    def survivors(self) -> Tensor:
        """True for each sample that the saved run has left correct."""
        if not self._saved:
            raise InputError(f"{self.path} holds no run. Give the state_path of one.")
        return self._saved["broken_in"] == UNBROKEN

    def claim(self, identity: Mapping[str, str], progress: Standing, same_logits: bool) -> bool:
        """Tie the file to a run, and load what it holds into `progress`. Returns whether it did."""
        saved, header = self._saved, self._header
        self._saved, self._header = {}, {"format": FORMAT, "version": str(VERSION), **identity}
        if not header:
            self.save(progress)
            return False
        changed = [name for name, value in identity.items() if header.get(name) != value]
        # A function has no weights to compare, but it has outputs.
        if not changed and same_logits and not _close(saved["clean_logits"], progress.clean_logits):
            changed = ["model"]
        if changed:
            raise InputError(
                f"{self.path} belongs to another run: it differs in {' and '.join(changed)}. "
                f"{_START_OVER}"
            )
        progress.examples[saved["broken_in"] >= 0] = saved.pop("examples").to(progress.examples)
        for name, values in saved.items():
            setattr(progress, name, values)
        return True

    def save_if_due(self, progress: Standing) -> None:
        if time.monotonic() >= self._due:
            self.save(progress)

    def save(self, progress: Standing) -> None:
        began = time.monotonic()
        tensors = vars(progress) | {"examples": progress.examples[progress.broken_in >= 0]}
        tensors = {name: values.cpu().contiguous() for name, values in tensors.items()}
        draft = self.path.with_name(f"{self.path.name}.partial")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            save_file(tensors, draft, self._header | {"content": _digest_named(tensors)})
            draft.replace(self.path)
        except (OSError, SafetensorError) as error:
            raise InputError(f"state_path must name a file that can be written: {error}") from None
        # Large images take long to write: keep that to a twentieth of the time.
        self._due = time.monotonic() + max(_SAVE_SECONDS, 20 * (time.monotonic() - began))

    def _read(self) -> None:
        foreign = InputError(
            f"{self.path} is not a state file of jostle's AutoAttack, or is cut short. The "
            f"original's JSON files hold no examples and cannot be resumed. {_START_OVER}"
        )
        try:
            with safe_open(self.path, "pt") as file:
                header = file.metadata() or {}
                if header.get("format") != FORMAT:
                    raise foreign
                # The copies let go of the file, which is about to be replaced.
                saved = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except (OSError, SafetensorError):
            raise foreign from None
        if header.get("version") != str(VERSION):
            raise InputError(
                f"{self.path} has format version {header.get('version')}, and this jostle reads "
                f"version {VERSION}. Resume with the jostle that wrote it. {_START_OVER}"
            )
        complete = set(saved) == {field.name for field in fields(Standing)} and "seed" in header
        if not complete or header.get("content") != _digest_named(saved):
            raise InputError(f"{self.path} is damaged. {_START_OVER}")
        self._header, self._saved = header, saved


def _digest_named(tensors: Mapping[str, Tensor]) -> str:
    return fingerprint(tensors[name] for name in sorted(tensors))


def _close(old: Tensor, new: Tensor) -> bool:
    """Equal up to what another device or batch size does to a model's arithmetic."""
    if old.shape != new.shape:
        return False
    tolerance = max(1e-2, 8 * torch.finfo(new.dtype).eps)
    scale = float(old.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(old.double(), new.double(), 0, tolerance * scale, equal_nan=True)
