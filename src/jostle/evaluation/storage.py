"""Choose where a run keeps its work, and let a folder hold one run and what takes it further."""

from contextlib import ExitStack, suppress
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from jostle.criteria import ConfidentMistake, Threshold, TopK
from jostle.data.classes import require_every_class
from jostle.data.samples import Samples, Tensors
from jostle.data.subset import Subset
from jostle.errors import InputError
from jostle.evaluation.executor import OWN_KINDS
from jostle.evaluation.recheck import Recheck
from jostle.evaluation.request import EFFORTS, Request
from jostle.evaluation.result import Result, load_result
from jostle.evaluation.saving import write_result
from jostle.models.classifier import Classifier
from jostle.results.origin import Origin, SampleKeys
from jostle.results.store import DiskStore, MemoryStore, Store, TemporaryStore
from jostle.rows import map_leaves
from jostle.runs import upgrade
from jostle.runs.fingerprints import (
    identify_samples,
    model_identity,
    probed_identity,
    threat_identity,
)
from jostle.runs.folder import FOLDER_VERSION, RunFolder
from jostle.runs.identity import changes
from jostle.runs.journal import rows_of_run
from jostle.runs.progress import Progress
from jostle.runs.ranks import Ranks
from jostle.search.efforts import SEARCH_VERSION
from jostle.threat import Threat
from jostle.threat.criterion_goal import CriterionGoal
from jostle.threat.goals import Goal

_MAY_GROW = ("effort", "audit", "radii", "smallest")


def with_own_tensors(data: Samples, request: Request) -> tuple[Samples, Request]:
    """Copy what shares memory with the caller, who may change it during the run or after it."""
    if isinstance(data, Tensors):
        data = copy(data)
        vars(data).update(map_leaves(Tensor.clone, vars(data)))
    threat = replace(deepcopy(request.threat), norm=request.threat.norm)  # norms are singletons
    return data, replace(request, threat=threat)


def open_store(folder: RunFolder | None, data: Samples, ranks: Ranks, stack: ExitStack) -> Store:
    """Open the store that all ranks share. Examples stay in memory only where the inputs are."""
    if folder is None and ranks.count == 1:
        return MemoryStore() if isinstance(data, Tensors) else TemporaryStore()
    store: DiskStore | None = None
    with ranks.together():
        if ranks.leads and folder is not None:
            stack.enter_context(folder.claimed())
        if ranks.leads:
            store = TemporaryStore() if folder is None else folder.store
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
class RunState:
    """What a call starts from.

    Attributes:
        identity, keys: The fingerprints of the models and the data at hand, and of each sample.
        finished: The settings of the last complete result in the folder.
        is_final: Whether an earlier release's search found that result, on the same samples in the
            same order, and nothing has been added since.
        grown: Whether the data has more samples than the folder.
        is_new: Whether this call began the folder.
    """

    folder: RunFolder | None
    identity: dict[str, Any]
    keys: SampleKeys
    finished: dict[str, Any] | None = None
    is_final: bool = False
    grown: bool = False
    is_new: bool = False

    @property
    def attacks(self) -> list[str]:
        """The names of the user's attacks that the last complete result has met."""
        return (self.finished or {}).get("attacks", [])

    def not_on_new_samples(self, request: Request) -> list[str]:
        """List the attacks of earlier calls that the samples added by this one will not meet."""
        repeated = {own.name for own in request.attacks}
        return [name for name in self.attacks if self.grown and name not in repeated]

    def widened(self, request: Request) -> Request:
        """Add what the folder's result was asked for before, so that the next one has it too."""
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
        """Load an earlier search's result, whose jobs cannot be replayed, unless more is asked."""
        if not (self.is_final and self.finished and self.folder):
            return None
        asked = request.deciding_settings()
        more = any(asked.get(name) != self.finished.get(name) for name in _MAY_GROW)
        if more or request.attacks or request.examples is not None:
            return None
        result = load_result(self.folder.root)
        return replace(result, _origin=replace(result._origin, place=self.folder.path, data=data))

    def origin(self, request: Request, data: Samples, settings: dict[str, Any] | None) -> Origin:
        """Describe this run. `settings` are those of its result, if that is complete."""
        deciding, threat = request.deciding_settings(), request.threat.tables()
        manifest = {
            "format_version": FOLDER_VERSION,
            "search_version": SEARCH_VERSION,
            "settings": deciding,
            "finished": deciding | {"attacks": settings["attacks"]} if settings else self.finished,
            "threat": threat_identity(threat),
        }
        place = None if self.folder is None else self.folder.path
        return Origin(manifest | self.identity, self.keys, threat, place, data)

    def save(self, result: Result) -> None:
        """Write the result and its reports, unless a partial one would replace a finished one."""
        if (folder := self.folder) is None:
            return
        if result.complete or not (folder.has_result and folder.load_result().complete):
            write_result(folder, result)


def _label_count(classifier: Classifier, goal: Goal) -> int | None:
    """How many classes the labels choose from. A criterion's scores are one 0 and its margins."""
    if not isinstance(goal, CriterionGoal) or isinstance(goal.criterion, Threshold):
        return classifier.classes
    return classifier.classes - 1 if isinstance(goal.criterion, TopK | ConfidentMistake) else None


def identify_run(
    folder: RunFolder | None,
    recheck: Recheck,
    surrogate: Classifier | None,
    request: Request,
    progress: Progress,
) -> RunState:
    """Check every input, and that all that the folder holds belongs to this run."""
    classifier, data, threat = recheck.classifier, recheck.data, request.threat
    goal = threat.goal
    require_every_class(data, _label_count(classifier, goal), goal.settings().get("reject", ()))

    def identify(samples: Samples, threat: Threat) -> RunState:
        """Also without a folder: by the time a result is saved, training may have gone on."""
        found, keys = identify_samples(samples, threat, progress)
        identity: dict[str, Any] = {"model": None, "data": found}
        first = samples.inputs(torch.arange(1))
        # Weights that cannot be read, such as offloaded ones, must not stop a run without a folder.
        with suppress(*[RuntimeError, TypeError] if folder is None else []):
            identity |= {
                "model": probed_identity(classifier, samples),
                "surrogate": surrogate and model_identity(surrogate, first),
            }
        return RunState(folder, identity, keys)

    run = identify(data, threat)
    if folder is None:
        return run
    if not folder.begun:
        folder.describe(run.origin(request, data, None))
        return replace(run, is_new=True)
    old = folder.origin()
    upgrade.require_threat(old)
    manifest = old.manifest
    rows = rows_of_run(manifest["data"]["shape"][0], old.keys, run.keys)
    same_order, its_threat = rows.equal(torch.arange(len(data))), threat.of(rows)
    its = run if same_order else identify(Subset(data, rows, ""), its_threat)
    _refuse(folder, _differences(manifest, request, its_threat, its.identity))
    if manifest["format_version"] < FOLDER_VERSION:
        folder.upgrade(replace(old, keys=its.keys, threat=its_threat.tables()))
    rounding = max(one["model"]["rounding"] for one in (manifest, run.identity))
    if count := recheck.contradicted(folder.store, run.keys, rounding, progress):
        _refuse(folder, [f"the model has other outputs than are stored for {count} of its samples"])
    run = replace(run, finished=manifest.get("finished"), grown=len(rows) < len(data))
    if manifest["search_version"] == SEARCH_VERSION or not folder.has_result:
        return run
    if not (result := folder.load_result()).complete:
        return run
    names = folder.store.names()
    whole = result.count == len(data) and set(result._examples.segments) <= set(names)
    added = any(name.startswith(OWN_KINDS) for name in names)
    finished = run.finished or manifest["settings"]
    return replace(run, finished=finished, is_final=same_order and whole and not added)


def _differences(
    old: dict[str, Any], request: Request, threat: Threat, identity: dict[str, Any]
) -> list[str]:
    """Compare a manifest with the request, and with the threat and identity of its own samples."""
    was, now = old["settings"], request.deciding_settings()
    found = [
        f"{name} was {was.get(name)} and is now {now.get(name)}"
        for name in now | was
        if name not in _MAY_GROW and was.get(name) != now.get(name)
    ]
    tables = threat_identity(threat.tables())
    found = found or [
        f"{name} has other values" for name in tables if tables[name] != old["threat"].get(name)
    ]
    found += changes(old, identity)
    if (held := old["data"]["shape"][0]) > identity["data"]["shape"][0]:
        found.append(f"it holds {held} samples, which is more than are given now")
    if old["search_version"] > SEARCH_VERSION:
        found.append("it was begun by a later release of jostle")
    return found


def _refuse(folder: RunFolder, differences: list[str]) -> None:
    if differences:
        raise InputError(
            f"{folder.path} holds a different run: {'; '.join(differences)}. Undo that to go on "
            "with it, or choose another folder. Data may grow, as long as it keeps the run's "
            "samples."
        )
