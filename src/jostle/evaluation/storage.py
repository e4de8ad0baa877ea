"""Choose where a run keeps its work, and let a folder hold one run and what takes it further."""

from contextlib import ExitStack, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from jostle.data.classes import require_every_class
from jostle.data.samples import Samples, Tensors
from jostle.data.subset import Subset
from jostle.errors import InputError
from jostle.evaluation.request import EFFORTS, Request
from jostle.evaluation.result import Result, load_result
from jostle.models.classifier import Classifier
from jostle.report.files import write_reports
from jostle.results.origin import Origin, Unsaved
from jostle.results.store import DiskStore, MemoryStore, Store, TemporaryStore
from jostle.runs.fingerprints import (
    data_identity,
    keys_if_unchanged,
    model_identity,
    sample_keys,
    threat_identity,
)
from jostle.runs.folder import RunFolder
from jostle.runs.identity import changes
from jostle.runs.journal import SampleKeys, positions_of
from jostle.runs.progress import Progress
from jostle.runs.ranks import Ranks
from jostle.search.efforts import SEARCH_VERSION
from jostle.threat import Threat

_MAY_GROW = ("effort", "audit", "radii", "smallest")


def open_store(request: Request, data: Samples, ranks: Ranks, stack: ExitStack) -> Store:
    """Examples stay in memory only where the inputs already are."""
    if request.out is None and ranks.count == 1:
        return MemoryStore() if isinstance(data, Tensors) else TemporaryStore()
    store: DiskStore | None = None
    with ranks.together():
        if ranks.leads and request.out is None:
            store = TemporaryStore()
        elif ranks.leads and request.out is not None:
            folder = RunFolder(request.out)
            stack.enter_context(folder.claimed())
            store = folder.store
    place = ranks.gather(None if store is None else store.folder.resolve())[0]
    assert place is not None
    with ranks.together():
        if not place.is_dir():
            raise InputError(
                f"Rank {ranks.index} cannot see {place}. Give a run folder (out) that has the same "
                "path on every machine."
            )
    return store or DiskStore(place)


@dataclass(frozen=True)
class Admission:
    """What a call may go on from.

    Attributes:
        identity: The fingerprints of the model, the surrogate and the data at hand.
        finished: The settings of the last complete result in the folder.
        stands: Whether an earlier release found that result, on the same samples.
        grown: Whether the data has more samples than the folder.
    """

    keys: SampleKeys
    identity: dict[str, Any]
    finished: dict[str, Any] | None = None
    stands: bool = False
    grown: bool = False

    @property
    def attacks(self) -> list[str]:
        return (self.finished or {}).get("attacks", [])

    def not_on_new_samples(self, request: Request) -> list[str]:
        """The attacks of earlier calls that the samples added by this one will not meet."""
        repeated = {own.name for own in request.attacks}
        return [name for name in self.attacks if self.grown and name not in repeated]

    def widened(self, request: Request) -> Request:
        """A folder's result never loses what it was asked for before."""
        if (old := self.finished) is None:
            return request
        return replace(
            request,
            effort=max(request.effort, old["effort"], key=EFFORTS.index),
            audit=max(request.audit, old["audit"]),
            radii=[*request.radii, *old["radii"]],
            smallest=request.smallest or old.get("smallest", False),
        )

    def earlier_result(self, request: Request, data: Samples) -> Result | None:
        """It stands as it is, unless more is asked. Today's search could not replay its jobs."""
        if not self.stands or self.finished is None or request.out is None:
            return None
        asked = request.deciding_settings()
        grown = any(asked.get(name) != self.finished.get(name) for name in _MAY_GROW)
        if grown or request.attacks or request.examples is not None:
            return None
        result = load_result(request.out)
        return replace(result, _origin=replace(result._origin, data=data))

    def origin(self, request: Request, data: Samples, settings: dict[str, Any] | None) -> Origin:
        """`settings` are the result's, if it is complete."""
        finished = settings and request.deciding_settings() | {"attacks": settings["attacks"]}
        manifest = _manifest(request, self.identity, finished or self.finished)
        if request.out is not None:
            return Origin(manifest, RunFolder(request.out).path, data)
        threat = deepcopy(request.threat)  # it may share memory with the caller's tensors
        keys = partial(keys_if_unchanged, data, threat, self.identity["data"])
        return Origin(manifest, Unsaved(threat.tables(), keys), data)

    def save(self, result: Result, request: Request, data: Samples) -> None:
        if request.out is None:
            return
        folder = RunFolder(request.out)
        if result.settings.get("search_version") == SEARCH_VERSION:
            _describe(folder, result._origin.manifest, request.threat, self.keys)
        folder.save_result(result, result.to_dict())
        write_reports(result, data, folder.path / "report.html", folder.path / "samples.csv")


def admit(
    classifier: Classifier,
    surrogate: Classifier | None,
    data: Samples,
    request: Request,
    progress: Progress,
) -> Admission:
    """Check every input, and that the run folder, if there is one, belongs to this run."""
    threat = request.threat
    require_every_class(data, classifier.classes, threat.goal.settings().get("reject", ()))

    def identify(samples: Samples, threat: Threat) -> dict[str, Any]:
        """Also without a folder: by the time a result is saved, training may have gone on."""
        identity: dict[str, Any] = {"model": None, "data": data_identity(samples, threat, progress)}
        first = samples.inputs(torch.arange(1))
        # Weights that cannot be read, such as offloaded ones, must not stop a run without a folder.
        with suppress(*[RuntimeError, TypeError] if request.out is None else []):
            identity |= {
                "model": model_identity(classifier, first),
                "surrogate": surrogate and model_identity(surrogate, first),
            }
        return identity

    if request.out is None:
        return Admission(SampleKeys(*[torch.arange(len(data))] * 2), identify(data, threat))

    folder, identity, keys = (
        RunFolder(request.out),
        identify(data, threat),
        sample_keys(data, threat),
    )
    if not folder.begun:
        _describe(folder, _manifest(request, identity, None), threat, SampleKeys(keys, keys))
        return Admission(SampleKeys(keys, keys), identity)
    old, stored = folder.manifest(), folder.sample_keys()
    rows = _rows_of_the_run(old["data"]["shape"][0], keys, stored)
    part, its_threat = Subset(data, rows, ""), threat.of(rows)
    same_samples = len(rows) == len(data)
    _require_same_run(
        folder, request, its_threat, identity if same_samples else identify(part, its_threat)
    )
    if stored is None:
        folder.save_sample_keys(stored := SampleKeys(keys[rows], keys[rows]))
    result = (
        folder.load_result()
        if old["search_version"] < SEARCH_VERSION and folder.has_result
        else None
    )
    complete = result is not None and result.complete
    whole = result is not None and set(result._examples.segments) <= set(folder.store.names())
    finished = old["settings"] if complete else old.get("finished")
    return Admission(
        SampleKeys(keys, stored.first),
        identity,
        finished,
        complete and whole and same_samples,
        not same_samples,
    )


def _rows_of_the_run(count: int, keys: Tensor, stored: SampleKeys | None) -> Tensor:
    """Where the folder's `count` samples stand in data that has grown. By default at its start."""
    if count < len(keys) and stored is not None and len(stored.now) == count:
        rows = positions_of(stored.now, keys.sort())
        if (rows >= 0).all():
            return rows
    return torch.arange(min(count, len(keys)))


def _require_same_run(
    folder: RunFolder, request: Request, threat: Threat, identity: dict[str, Any]
) -> None:
    old, old_threat = folder.manifest(), folder.threat_identity()
    was, now = old["settings"], request.deciding_settings()
    changed = [
        f"{name} was {was.get(name)} and is now {now.get(name)}"
        for name in now | was
        if name not in _MAY_GROW and was.get(name) != now.get(name)
    ]
    changed = changed or [
        f"{name} has other values"
        for name, values in threat_identity(threat.tables()).items()
        if values != old_threat[name]
    ]
    changed += changes(old, identity)
    if (held := old["data"]["shape"][0]) > identity["data"]["shape"][0]:
        changed.append(f"it holds {held} samples, which is more than are given now")
    if old["search_version"] > SEARCH_VERSION:
        changed.append("it was begun by a later release of jostle")
    if changed:
        raise InputError(
            f"{folder.path} holds a different run: {'; '.join(changed)}. Undo that to go on with "
            "it, or choose another folder. Data may grow, as long as it keeps the run's samples."
        )


def _manifest(
    request: Request, identity: dict[str, Any], finished: dict[str, Any] | None
) -> dict[str, Any]:
    return {
        "search_version": SEARCH_VERSION,
        "settings": request.deciding_settings(),
        "finished": finished,
        "threat": threat_identity(request.threat.tables()),
    } | identity


def _describe(
    folder: RunFolder, manifest: dict[str, Any], threat: Threat, keys: SampleKeys
) -> None:
    folder.describe(manifest, threat.tables())
    folder.save_sample_keys(keys)
