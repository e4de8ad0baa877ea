"""A run folder: its files, their format, and the result in them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from jostle.errors import InputError
from jostle.files import (
    DamagedFileError,
    held,
    read_checked_json,
    read_tensors,
    write_checked_json,
    write_json,
    write_tensors,
)
from jostle.results.examples import Examples
from jostle.results.measurement import VERDICTS, Audit, Check, CurvePoint, Measurement, Milestone
from jostle.results.notice import Notice
from jostle.results.origin import Origin, SampleKeys
from jostle.results.store import REDO, DiskStore, Table
from jostle.runs import upgrade

FOLDER_VERSION = 2

_PER_SAMPLE = ("margins", "distances", "labels", "predictions", "adversarial_predictions")
_AS_STORED = ("forward_passes", "backward_passes", "seconds", "complete", "settings")
_THREAT = "threat."


class RunFolder:
    """The files of one run.

    The result and `origin.safetensors` each describe the whole run, so that neither a crash
    between two writes nor the loss of one file can leave a folder that contradicts itself.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.root = self.path.absolute()
        """Stays right when the working directory changes. `path` is for messages."""
        self.store = DiskStore(self.root / "segments")
        self._manifest = self.root / "manifest.json"
        self._origin = self.root / "origin.safetensors"
        self._result = self.root / "result.safetensors"

    @property
    def begun(self) -> bool:
        return self._manifest.exists() or self._origin.exists()

    @property
    def has_result(self) -> bool:
        return self._result.exists()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Create the folder if need be, and keep other processes out of it."""
        if self.root.is_file() or (not self.begun and self._holds_other_files()):
            raise InputError(
                f"{self.path} exists and is not a jostle run. Choose a new or empty folder."
            )
        self.store.folder.mkdir(parents=True, exist_ok=True)
        with held(self.root):
            for draft in self.store.folder.glob(".*.partial"):
                draft.unlink()
            yield

    def origin(self) -> Origin:
        """Read the description of the run, which is that of its result if it has one."""
        if not self.begun:
            raise InputError(f"{self.path} is not a run folder: it has no manifest.json.")
        manifest = self._read_manifest() if self._manifest.exists() else {}
        found = None
        for path in filter(Path.exists, (self._origin, self._result)):
            table, metadata = read_tensors(path, REDO)
            if "manifest" in metadata:
                keys = SampleKeys(table["sample_key"], table["input_key"])
                threat = {k.removeprefix(_THREAT): table[k] for k in table if _THREAT in k}
                found = Origin(json.loads(metadata["manifest"]), keys, threat)
        if found is None and manifest["format_version"] == FOLDER_VERSION:
            found = Origin(manifest, None)
        return replace(found or upgrade.origin(self.root, manifest), place=self.path)

    def describe(self, origin: Origin) -> None:
        write_tensors(self._origin, *_as_stored(origin))
        write_checked_json(self._manifest, origin.manifest)

    def discard(self) -> None:
        """Delete a run that has no result yet, so that the folder can take another."""
        for path in (*map(self.store.path, self.store.names()), self._origin, self._manifest):
            path.unlink()

    def upgrade(self, origin: Origin) -> None:
        """Rewrite an earlier release's folder in today's format. `origin` is that of its run."""
        origin = replace(origin, manifest=origin.manifest | {"format_version": FOLDER_VERSION})
        assert origin.keys is not None
        for name, table in upgrade.segments(self.store, origin.keys.sample_key):
            self.store.write(name, table)
        if self.has_result:
            self._write_result(origin, *self._read_result())
        self.describe(origin)
        for name in upgrade.OLD_FILES:
            (self.root / name).unlink(missing_ok=True)

    def save_result(self, result: Measurement, summary: dict[str, Any]) -> None:
        stages = sorted({stage for stage in result.broken_by if stage})
        examples = result._examples
        table = {name: getattr(result, name) for name in _PER_SAMPLE} | {
            "verdicts": torch.tensor([VERDICTS.index(verdict) for verdict in result.verdicts]),
            "broken_by": torch.tensor([stages.index(s) if s else -1 for s in result.broken_by]),
            "segment": examples.segment,
            "row": examples.row,
        }
        header = summary | {"stages": stages, "segments": list(examples.segments)}
        self._write_result(result._origin, table, header)
        self.describe(result._origin)
        write_json(self.root / "result.json", summary)

    def load_result(self) -> Measurement:
        origin = self.origin()
        if not self.has_result:
            raise InputError(
                f"The run in {self.path} was interrupted before it had a result. Repeat the "
                "command that began it, and it will go on."
            )
        table, header = self._read_result()
        stages = [*header["stages"], None]
        stored: dict[str, Any] = header | table
        return Measurement(
            verdicts=tuple(VERDICTS[code] for code in table["verdicts"].tolist()),
            broken_by=tuple(stages[code] for code in table["broken_by"].tolist()),
            warnings=tuple(Notice(**warning) for warning in header["warnings"]),
            curve=tuple(
                CurvePoint(**point | {"interval": tuple(point["interval"])})
                for point in header["curve"]
            ),
            audit=header["audit"] and Audit(**header["audit"]),
            check=Check(**header["check"]) if "check" in header else None,
            history=tuple(Milestone(**milestone) for milestone in header["history"]),
            model_calls=header.get("model_calls"),
            expected_accuracy=header.get("expected_accuracy"),
            _examples=Examples(self.store, header["segments"], table["segment"], table["row"]),
            _origin=origin,
            **{name: stored[name] for name in (*_AS_STORED, *_PER_SAMPLE)},
        )

    def _read_manifest(self) -> dict[str, Any]:
        cure = REDO if self._origin.exists() else "Restore it, or start a new run."
        manifest = read_checked_json(self._manifest, cure)
        if "format_version" not in manifest:
            raise DamagedFileError(self._manifest, "it has no format version", cure)
        if (version := manifest["format_version"]) not in (1, FOLDER_VERSION):
            raise InputError(
                f"{self.path} has format version {version}, and this jostle reads versions up to "
                f"{FOLDER_VERSION}. Upgrade jostle."
            )
        return manifest

    def _read_result(self) -> tuple[Table, dict[str, Any]]:
        table, metadata = read_tensors(self._result, REDO)
        header = json.loads(metadata["jostle"])
        if "manifest" not in metadata:
            upgrade.check_result(self._result, table, header)
        return table, header

    def _write_result(self, origin: Origin, table: Table, header: dict[str, Any]) -> None:
        tensors, metadata = _as_stored(origin)
        write_tensors(self._result, table | tensors, metadata | {"jostle": json.dumps(header)})

    def _holds_other_files(self) -> bool:
        """Segments without a manifest could be those of any run."""
        return bool(self.store.names()) or any(
            path != self.store.folder and not path.name.startswith(".")
            for path in self.root.glob("*")
        )


def _as_stored(origin: Origin) -> tuple[Table, dict[str, str]]:
    threat = {_THREAT + name: tensor for name, tensor in (origin.threat or {}).items()}
    return vars(origin.keys) | threat, {"manifest": json.dumps(origin.manifest)}
