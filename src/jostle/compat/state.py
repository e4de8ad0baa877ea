"""How far an evaluation has come, and the file that lets it resume."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from jostle.errors import InputError
from jostle.files import DamagedFileError, read_tensors, write_tensors
from jostle.runs.fingerprints import fingerprint
from jostle.runs.identity import same_model

FORMAT = "jostle.autoattack-state"
VERSION = 1
UNBROKEN, WRONG_ALREADY = -2, -1

_SAVE_SECONDS = 30
_START_OVER = "Give another state_path, or delete the file to start over."
_NOT_OURS = f"The original's JSON files hold no examples and cannot be resumed. {_START_OVER}"


@dataclass
class Progress:
    """One row for each sample. All but `examples` are on the CPU.

    Attributes:
        broken_in: The number of the stage that broke it, `WRONG_ALREADY` or `UNBROKEN`.
        runs_done: How many runs it has had, counted through all stages.
        flat_in: The last stage that read a zero gradient on it, or −1.
        examples: Its example, or else its clean input.
    """

    clean_logits: Tensor
    predictions: Tensor
    broken_in: Tensor
    runs_done: Tensor
    flat_in: Tensor
    examples: Tensor

    @classmethod
    def fresh(cls, x: Tensor, y: Tensor, logits: Tensor) -> Self:
        """Start from the clean inputs `x`, into which the examples will be written."""
        predictions, zeros = logits.argmax(1), torch.zeros_like(y)
        broken_in = torch.where(predictions == y, UNBROKEN, WRONG_ALREADY)
        return cls(logits, predictions, broken_in, zeros, zeros - 1, x)

    @property
    def accuracy(self) -> float:
        return int((self.broken_in == UNBROKEN).sum()) / len(self.broken_in)

    def accuracy_after(self, stage: int) -> float:
        standing = (self.broken_in == UNBROKEN) | (self.broken_in > stage)
        return int(standing.sum()) / len(standing)


class StateFile:
    """A safetensors file whose header says which run it belongs to.

    Attributes:
        stored: What the file held when it was opened, with `examples` for broken samples only.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self.header: dict[str, str] = {}
        self._due = 0.0
        if self.path.is_dir():
            raise InputError(f"state_path must name a file, but {self.path} is a folder.")
        self.stored = self._read() if self.path.exists() and self.path.stat().st_size else None

    def claim(
        self, identity: Mapping[str, str], probed: dict[str, Any], fresh: Progress
    ) -> Progress:
        """Tie the file to a run, and return the progress that it holds, or else `fresh`.

        `identity` must recur exactly, and the model's `probed` identity up to rounding.
        """
        header, stored, self.stored = self.header, self.stored, None
        self.header = {"format": FORMAT, "version": str(VERSION), **identity}
        self.header["probed"] = json.dumps(probed)
        if stored is None:
            self.save(fresh)
            return fresh
        # The files of earlier releases do not record all that is recorded now.
        if changed := [name for name, now in identity.items() if header.get(name, now) != now]:
            raise self.of_another_run(" and ".join(changed))
        if "probed" in header and not same_model(json.loads(header["probed"]), probed):
            raise self.of_another_run("model")
        fresh.examples[stored.broken_in >= 0] = stored.examples.to(fresh.examples)
        return replace(stored, examples=fresh.examples)

    def of_another_run(self, difference: str) -> InputError:
        return InputError(
            f"{self.path} belongs to another run: it differs in {difference}. {_START_OVER}"
        )

    def save_if_due(self, progress: Progress) -> None:
        if time.monotonic() >= self._due:
            self.save(progress)

    def save(self, progress: Progress) -> None:
        began = time.monotonic()
        tensors = vars(progress) | {"examples": progress.examples[progress.broken_in >= 0]}
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_tensors(self.path, tensors, self.header | {"content": _digest(tensors)})
        except OSError as error:
            raise InputError(f"state_path must name a file that can be written: {error}") from None
        # Large images take long to write: keep that to a twentieth of the time.
        self._due = time.monotonic() + max(_SAVE_SECONDS, 20 * (time.monotonic() - began))

    def _read(self) -> Progress:
        tensors, self.header = read_tensors(self.path, _NOT_OURS)
        if self.header.get("format") != FORMAT:
            raise InputError(f"{self.path} is no state file of jostle's AutoAttack. {_START_OVER}")
        if (version := self.header.get("version")) != str(VERSION):
            raise InputError(
                f"{self.path} has format version {version}, and this jostle reads version "
                f"{VERSION}. Resume with the jostle that wrote it. {_START_OVER}"
            )
        complete = tensors.keys() == {field.name for field in fields(Progress)}
        complete &= self.header.keys() >= {"settings", "seed", "data", "model", "content"}
        if not complete or self.header["content"] != _digest(tensors):
            raise DamagedFileError(self.path, "it does not match its header", _START_OVER)
        return Progress(**tensors)


def _digest(tensors: Mapping[str, Tensor]) -> str:
    """Compute the format's own checksum, which is the only one in the files of earlier releases."""
    return fingerprint(tensors[name] for name in sorted(tensors))
