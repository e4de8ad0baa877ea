"""A training folder: its files and their format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from jostle.errors import InputError
from jostle.files import (
    DamagedFileError,
    held,
    read_checked_json,
    read_tensors,
    write_json,
    write_tensors,
)
from jostle.loading.checkpoints import NAMES_KEY
from jostle.training.history import Epoch, History

FORMAT_VERSION = 3
"""Version 2 added trades and ema. Version 3 added checksums, `run` and `names`."""
_NOT_IN_VERSION_1 = {"trades": "None", "ema": "None"}
_TABLES = ("weights", "momentum", "best", "average")
_CURE = "Restore it, or train in another folder, starting from last.safetensors as the checkpoint."

Weights = dict[str, Tensor]


@dataclass
class Snapshot:
    """All that a run needs to go on. It is one file, so that its parts always agree."""

    run: dict[str, dict[str, str]] = field(default_factory=dict)
    """The "settings" and the "fingerprints" that the run began with."""
    step: int = 0
    loss_sum: float = 0.0
    """Over the steps of the unfinished epoch."""
    epochs: list[Epoch] = field(default_factory=list)
    model: dict[str, Any] = field(default_factory=dict)
    """The model's fingerprint at `weights`."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """Of the model's columns and classes."""
    weights: Weights = field(default_factory=dict)
    momentum: Weights = field(default_factory=dict)
    best: Weights = field(default_factory=dict)
    average: Weights = field(default_factory=dict)
    """Of the weights, if the run keeps one."""


class TrainingFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._best, self._last = self.path / "best.safetensors", self.path / "last.safetensors"
        self._manifest = self.path / "training.json"
        self._snapshot = self.path / "state.safetensors"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Create the folder, and keep other processes out of it."""
        if self.path.is_file() or (not self._manifest.exists() and any(self.path.glob("[!.]*"))):
            raise InputError(
                f"{self.path} exists and is not a training run. Choose a new or empty folder."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        with held(self.path):
            yield

    def open(self, settings: dict[str, str], fingerprints: dict[str, str]) -> Snapshot:
        """What the folder holds of this run. Any other run in it is refused."""
        if not self._snapshot.exists():
            if self._best.exists() or self._last.exists():
                raise InputError(
                    f"{self.path} holds trained weights but no {self._snapshot.name} to go on "
                    "from. Restore that file, or choose another folder."
                )
            return Snapshot({"settings": settings, "fingerprints": fingerprints})
        snapshot = self._read_snapshot()
        old = snapshot.run
        changed = [
            f"{name} was {old['settings'][name]} and is now {value}"
            for name, value in settings.items()
            if old["settings"].get(name, value) != value
        ] + [
            f"the {name} differ"
            for name, value in fingerprints.items()
            if old["fingerprints"].get(name, value) != value
        ]
        if changed:
            raise self.mismatch("; ".join(changed))
        return snapshot

    def resumes_version_1(self) -> bool:
        stored = read_checked_json(self._manifest, _CURE) if self._snapshot.exists() else {}
        return stored.get("format_version") == 1

    def mismatch(self, how: str) -> InputError:
        return InputError(
            f"{self.path} holds a different run: {how}. Undo that to go on with it, or choose "
            "another folder."
        )

    def damage(self, cause: object) -> InputError:
        return DamagedFileError(self._snapshot, cause, _CURE)

    def save(self, snapshot: Snapshot) -> None:
        version = {"format_version": FORMAT_VERSION}
        if not self._snapshot.exists():
            write_json(self._manifest, version | snapshot.run)
        header = {name: value for name, value in vars(snapshot).items() if name not in _TABLES}
        tensors = {
            f"{table}/{name}": tensor
            for table in _TABLES
            for name, tensor in getattr(snapshot, table).items()
        }
        metadata = {"jostle": json.dumps(version | header, default=asdict)}
        write_tensors(self._snapshot, tensors, metadata)

    def publish(self, snapshot: Snapshot, history: History) -> None:
        """Write the files for the user, which all derive from the saved snapshot."""
        metadata = {NAMES_KEY: json.dumps(snapshot.names)} if snapshot.names else {}
        write_tensors(self._best, snapshot.best, metadata)
        write_tensors(self._last, snapshot.average or snapshot.weights, metadata)
        write_json(self.path / "history.json", history.to_dict())

    def _read_snapshot(self) -> Snapshot:
        manifest = read_checked_json(self._manifest, _CURE)
        tensors, metadata = read_tensors(self._snapshot, _CURE)
        try:
            header = json.loads(metadata["jostle"])
            if max(manifest["format_version"], header.pop("format_version")) > FORMAT_VERSION:
                raise InputError(f"A later release wrote {self.path}. Upgrade jostle.")
            settings = _NOT_IN_VERSION_1 | manifest["settings"]
            header.setdefault(
                "run", {"settings": settings, "fingerprints": manifest["fingerprints"]}
            )
            snapshot = Snapshot(**header | {"epochs": [Epoch(**one) for one in header["epochs"]]})
            for key, tensor in tensors.items():
                table, _, name = key.partition("/")
                getattr(snapshot, table)[name] = tensor
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
            raise DamagedFileError(self.path, repr(error), _CURE) from None
        return snapshot
