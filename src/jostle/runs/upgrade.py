"""Read the run folders of earlier releases, which have format version 1, as those of today.

Their files have no checksums, the threat has a file of its own, and the oldest of them name a
sample by its position. Nothing here writes.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.files import DamagedFileError, read_tensors
from jostle.results.measurement import VERDICTS
from jostle.results.origin import Origin, SampleKeys
from jostle.results.store import EXAMPLES, REDO, DiskStore, Table
from jostle.runs.fingerprints import threat_identity
from jostle.runs.journal import as_bytes

_THREAT_FILE, _KEY_FILE = "threat.safetensors", "sample_keys.safetensors"
OLD_FILES = (_THREAT_FILE, _KEY_FILE)


def origin(folder: Path, manifest: dict[str, Any]) -> Origin:
    """Describe an old run, with as much as its files still tell of the threat and the keys."""
    threat, keys = _threat(folder, manifest), None
    with suppress(DamagedFileError):  # the result is whole without them
        keys = _key_file(folder).get("now")
    if threat is not None:
        manifest = manifest | {"threat": threat_identity(threat)}
    manifest = manifest | {"model": manifest["model"] | {"rounding": 0.0}}
    if keys is None or len(keys) != manifest["data"]["shape"][0]:
        return Origin(manifest, None, threat)
    return Origin(manifest, SampleKeys(keys, keys), threat)


def require_threat(origin: Origin) -> None:
    """Refuse a folder of the first release that has lost its only record of the threat."""
    if "threat" not in origin.manifest:
        cure = "Restore the file, since nothing else records this run's radii or mask."
        raise DamagedFileError(Path(origin.place or "", _THREAT_FILE), "it cannot be read", cure)


def check_result(path: Path, table: Table, summary: dict[str, Any]) -> None:
    """In place of a checksum, compare the rows with the summary at the start of the file."""
    verdicts, distances = table["verdicts"], table["distances"]
    counts = summary["verdict_counts"].items()
    counted = all((verdicts == VERDICTS.index(verdict)).sum() == n for verdict, n in counts)
    if not counted or not distances[verdicts == VERDICTS.index("survived")].isinf().all():
        raise DamagedFileError(path, "its rows do not match its summary", REDO)


def segments(store: DiskStore, keys: Tensor) -> Iterator[tuple[str, Table]]:
    """Give each segment today's columns. `keys` are those of the run's samples, in their order."""
    first = _key_file(store.folder.parent).get("first", keys)  # before the data first grew
    for name in store.names():
        table = store.read(name)
        samples = table.get("sample", table["job"])
        if "sample_key" not in table:
            # Its examples are kept. No job has this key, so all its other work is redone.
            table |= {"sample_key": first[samples], "job_key": torch.full_like(samples, -1)}
        table = {"sample": samples, "stage": as_bytes("an earlier search")} | table
        table["spent"] = torch.cat([table["spent"][:3], torch.zeros(1)])  # calls were not counted
        table.setdefault("order", torch.tensor(-1))
        if "broken" in table:
            table = {"stored": table["broken"], "margin": table["checked_margin"]} | table
            table |= vars(Outcomes.blank(**table))
            if table["stored"].sum() != len(table[EXAMPLES]):
                raise DamagedFileError(store.path(name), "its rows do not match its points", REDO)
        yield name, table


def _key_file(folder: Path) -> Table:
    path = folder / _KEY_FILE
    return read_tensors(path, REDO)[0] if path.exists() else {}


def _threat(folder: Path, manifest: dict[str, Any]) -> Table | None:
    """Find the threat's tensors. A single radius is in the settings too."""
    settings, candidates = manifest["settings"], []
    has_tables = any(settings.get(name) for name in ("mask", "integer", "feature_bounds"))
    if isinstance(settings["eps"], float) and not has_tables and "targets" not in settings:
        candidates.append({"eps": torch.tensor([[settings["eps"]]], dtype=torch.float64)})
    with suppress(DamagedFileError):
        candidates.append(read_tensors(folder / _THREAT_FILE)[0])
    known = manifest.get("threat")
    return next((one for one in candidates if known in (None, threat_identity(one))), None)
