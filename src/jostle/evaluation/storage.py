"""Choose where a run keeps its work, and refuse to mix two runs in one folder."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from jostle.data.samples import Samples, Tensors
from jostle.errors import InputError
from jostle.evaluation.request import Request
from jostle.execution.ranks import Ranks
from jostle.results.folder import RunFolder
from jostle.results.identity import changes
from jostle.results.result import Result
from jostle.results.store import DiskStore, MemoryStore, Store, Table, TemporaryStore
from jostle.search.state import SEARCH_VERSION
from jostle.threat import Threat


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


def begin_or_resume(request: Request, identity: dict[str, Any]) -> None:
    """`identity` has the entries model, surrogate and data."""
    assert request.out is not None
    folder, settings, threat = RunFolder(request.out), request.deciding_settings(), request.threat
    if not folder.begun:
        manifest = {"search_version": SEARCH_VERSION, "settings": settings} | identity
        folder.begin(manifest, _tensors(threat))
        return
    old, old_threat = folder.manifest(), folder.threat()
    changed = [
        f"{name} was {old['settings'][name]} and is now {value}"
        for name, value in settings.items()
        if old["settings"][name] != value
    ]
    if not changed:
        changed += [
            f"{name} has other values"
            for name, values in _tensors(threat).items()
            if not values.equal(old_threat[name])
        ]
    changed += changes(old, identity)
    if old["search_version"] > SEARCH_VERSION:
        changed.append("it was begun by a later release of jostle")
    if changed:
        raise InputError(
            f"{folder.path} holds a different run: {'; '.join(changed)}. Undo that to go on with "
            "it, or choose another folder."
        )


def finished_by_earlier_release(request: Request, data: Samples) -> Result | None:
    """Its result stands as it is. Today's search could not replay those rounds."""
    folder = request.out and RunFolder(request.out)
    if not folder or folder.manifest()["search_version"] == SEARCH_VERSION or not folder.has_result:
        return None
    result = folder.load_result()
    whole = result.complete and set(result._examples.segments) <= set(folder.store.names())
    return replace(result, _inputs=data.inputs) if whole else None


def _tensors(threat: Threat) -> Table:
    return {"eps": threat.eps} | ({} if threat.mask is None else {"mask": threat.mask})
