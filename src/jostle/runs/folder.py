"""A run folder: its files, their format, and the results in them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from jostle.errors import InputError
from jostle.files import held, write_json, write_whole
from jostle.results.examples import Examples
from jostle.results.measurement import (
    FORMAT_VERSION,
    VERDICTS,
    Audit,
    Check,
    CurvePoint,
    Measurement,
    Milestone,
)
from jostle.results.notice import Notice
from jostle.results.origin import Origin
from jostle.results.store import DiskStore, Table, read_tensors
from jostle.runs.fingerprints import threat_identity
from jostle.runs.journal import SampleKeys

_PER_SAMPLE = ("margins", "distances", "labels", "predictions", "adversarial_predictions")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.store = DiskStore(self.path / "segments")
        self._manifest = self.path / "manifest.json"
        self._threat = self.path / "threat.safetensors"
        self._keys = self.path / "sample_keys.safetensors"
        self._result = self.path / "result.safetensors"

    @property
    def begun(self) -> bool:
        return self._manifest.exists()

    @property
    def has_result(self) -> bool:
        return self._result.exists()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if self.path.is_file() or (not self.begun and self._holds_other_files()):
            raise InputError(
                f"{self.path} exists and is not a jostle run. Choose a new or empty folder."
            )
        self.store.folder.mkdir(parents=True, exist_ok=True)
        with held(self.path):
            for draft in self.store.folder.glob(".*.partial"):
                draft.unlink()
            yield

    def describe(self, manifest: dict[str, Any], threat: Table) -> None:
        write_whole(self._threat, save({name: t.contiguous() for name, t in threat.items()}))
        write_json(self._manifest, {"format_version": FORMAT_VERSION} | manifest)

    def manifest(self) -> dict[str, Any]:
        if not self.begun:
            raise InputError(f"{self.path} is not a run folder: it has no manifest.json.")
        try:
            manifest = json.loads(self._manifest.read_bytes())
            stored = manifest["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self._manifest} is damaged ({error!r}). Restore it, or start a new run."
            ) from None
        if stored != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {stored}, and this jostle reads version "
                f"{FORMAT_VERSION}. Upgrade jostle."
            )
        return manifest

    def sample_keys(self) -> SampleKeys | None:
        """Folders of the first release have none."""
        return SampleKeys(**read_tensors(self._keys)[0]) if self._keys.exists() else None

    def save_sample_keys(self, keys: SampleKeys) -> None:
        write_whole(self._keys, save({name: column.clone() for name, column in vars(keys).items()}))

    def threat(self) -> Table:
        """The threat's tensors. The manifest stands in for a damaged file, where it can."""
        manifest = self.manifest()
        with suppress(InputError):
            tensors = read_tensors(self._threat)[0]
            if "threat" not in manifest or threat_identity(tensors) == manifest["threat"]:
                return tensors
        settings = manifest["settings"]
        if isinstance(settings["eps"], float) and not settings["mask"]:
            tensors = {"eps": torch.tensor([[settings["eps"]]], dtype=torch.float64)}
            if "threat" not in manifest or threat_identity(tensors) == manifest["threat"]:
                return tensors
        cure = (
            "Repeat the command that made the run. It writes the file again, and no work is lost."
            if "threat" in manifest
            else "Nothing else records this run's radii or mask. Restore the file, or start again "
            "in a new folder."
        )
        raise InputError(f"{self._threat} is damaged or missing. {cure}")

    def threat_identity(self) -> dict[str, str]:
        """Older manifests do not hold it."""
        return self.manifest().get("threat") or threat_identity(self.threat())

    def save_result(self, result: Measurement, summary: dict[str, Any]) -> None:
        """One file holds all of it, so that a crash cannot leave half of two results."""
        stages = sorted({stage for stage in result.broken_by if stage})
        examples = result._examples
        table = {name: getattr(result, name) for name in _PER_SAMPLE} | {
            "verdicts": torch.tensor([VERDICTS.index(verdict) for verdict in result.verdicts]),
            "broken_by": torch.tensor([stages.index(s) if s else -1 for s in result.broken_by]),
            "segment": examples.segment,
            "row": examples.row,
        }
        header = summary | {"stages": stages, "segments": list(examples.segments)}
        write_whole(self._result, save(table, {"jostle": json.dumps(header)}))
        write_json(self.path / "result.json", summary)

    def load_result(self) -> Measurement:
        manifest = self.manifest()
        with suppress(InputError):  # the result is whole without it
            manifest["threat"] = self.threat_identity()
        if not self.has_result:
            raise InputError(
                f"The run in {self.path} was interrupted before it had a result. Repeat the "
                "command that began it, and it will go on."
            )
        table, metadata = read_tensors(self._result)
        header = json.loads(metadata["jostle"])
        stages = [*header["stages"], None]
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
            _examples=Examples(self.store, header["segments"], table["segment"], table["row"]),
            _origin=Origin(manifest, self.path),
            forward_passes=header["forward_passes"],
            backward_passes=header["backward_passes"],
            seconds=header["seconds"],
            expected_accuracy=header.get("expected_accuracy"),
            complete=header["complete"],
            settings=header["settings"],
            **{name: table[name] for name in _PER_SAMPLE},
        )

    def _holds_other_files(self) -> bool:
        """Segments without a manifest could be those of any run."""
        ours = (self.store.folder, self._threat)
        return bool(self.store.names()) or any(
            p not in ours and not p.name.startswith(".") for p in self.path.glob("*")
        )
