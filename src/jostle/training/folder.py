"""A training folder: its files and their format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors.torch import save

from jostle.errors import InputError
from jostle.files import held, write_json, write_whole
from jostle.results.store import Table, open_tensors
from jostle.training.history import Epoch, History

FORMAT_VERSION = 2
_NOT_IN_VERSION_1 = {"trades": "None", "ema": "None"}
_TABLES = ("weights", "momentum", "best", "average")


@dataclass
class Snapshot:
    """All that a run needs to go on. It is one file, so that its parts always agree."""

    step: int = 0
    loss_sum: float = 0.0
    """Over the steps of the unfinished epoch."""
    epochs: list[Epoch] = field(default_factory=list)
    model: dict[str, Any] = field(default_factory=dict)
    """The model's fingerprint at `weights`."""
    weights: Table = field(default_factory=dict)
    momentum: Table = field(default_factory=dict)
    best: Table = field(default_factory=dict)
    average: Table = field(default_factory=dict)
    """Of the weights, if the run keeps one."""


class TrainingFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.best = self.path / "best.safetensors"
        self._manifest = self.path / "training.json"
        self._snapshot = self.path / "state.safetensors"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if self.path.is_file() or (not self._manifest.exists() and any(self.path.glob("[!.]*"))):
            raise InputError(
                f"{self.path} exists and is not a training run. Choose a new or empty folder."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        with held(self.path):
            yield

    def begin_or_resume(self, settings: dict[str, str], fingerprints: dict[str, str]) -> None:
        """A run that has saved nothing yet may start again with other settings."""
        if not self._snapshot.exists():
            if self.best.exists():
                raise InputError(
                    f"{self.path} holds trained weights but no {self._snapshot.name} to go on "
                    "from. Restore that file, or choose another folder."
                )
            manifest = {"settings": settings, "fingerprints": fingerprints}
            write_json(self._manifest, {"format_version": FORMAT_VERSION} | manifest)
            return
        _, old_settings, old_fingerprints = self._read_manifest()
        changed = [
            f"{name} was {old_settings[name]} and is now {value}"
            for name, value in settings.items()
            if old_settings.get(name, value) != value
        ] + [
            f"the {name} differ"
            for name, value in fingerprints.items()
            if old_fingerprints.get(name, value) != value
        ]
        if changed:
            raise self.mismatch("; ".join(changed))

    def resumes_version_1(self) -> bool:
        return self._snapshot.exists() and self._manifest.exists() and self._read_manifest()[0] == 1

    def mismatch(self, how: str) -> InputError:
        return InputError(
            f"{self.path} holds a different run: {how}. Undo that to go on with it, or choose "
            "another folder."
        )

    def load(self) -> Snapshot:
        if not self._snapshot.exists():
            return Snapshot()
        try:
            with open_tensors(self._snapshot) as file:
                header, keys = json.loads(file.metadata()["jostle"]), file.keys()
                snapshot = Snapshot(header["step"], header["loss_sum"], model=header["model"])
                snapshot.epochs = [Epoch(**epoch) for epoch in header["epochs"]]
                for key in keys:
                    table, _, name = key.partition("/")
                    getattr(snapshot, table)[name] = file.get_tensor(key).clone()
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self._snapshot} is damaged. Restore it, or train in another folder, starting "
                "from last.safetensors as the checkpoint."
            ) from None
        return snapshot

    def save(self, snapshot: Snapshot) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            "step": snapshot.step,
            "loss_sum": snapshot.loss_sum,
            "epochs": [asdict(epoch) for epoch in snapshot.epochs],
            "model": snapshot.model,
        }
        tensors = {
            f"{table}/{name}": tensor
            for table in _TABLES
            for name, tensor in getattr(snapshot, table).items()
        }
        write_whole(self._snapshot, save(tensors, {"jostle": json.dumps(header)}))

    def publish(self, snapshot: Snapshot, history: History) -> None:
        """The files for the user, all made from the saved snapshot."""
        write_whole(self.best, save(snapshot.best))
        write_whole(self.path / "last.safetensors", save(snapshot.average or snapshot.weights))
        write_json(self.path / "history.json", history.to_dict())

    def _read_manifest(self) -> tuple[int, dict[str, str], dict[str, str]]:
        try:
            manifest = json.loads(self._manifest.read_bytes())
            if (stored := manifest["format_version"]) in (1, FORMAT_VERSION):
                settings = _NOT_IN_VERSION_1 | dict(manifest["settings"])
                return stored, settings, dict(manifest["fingerprints"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self._manifest} is damaged ({error!r}). Restore it, or start a new run."
            ) from None
        raise InputError(
            f"{self.path} has format version {stored}, and this jostle reads up to "
            f"{FORMAT_VERSION}. Upgrade jostle."
        )
