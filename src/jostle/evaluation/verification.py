"""Check the examples of a stored run again, without the search."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from jostle.data.loading import as_samples
from jostle.devices import host_by_default
from jostle.engine import Annotations, Checker
from jostle.errors import InputError, require_count
from jostle.models.classifier import Model
from jostle.models.extras import accepted_by
from jostle.models.fitting import fitted
from jostle.models.memory import Batches
from jostle.models.opening import open_model
from jostle.runs.fingerprints import data_identity, model_identity
from jostle.runs.folder import RunFolder
from jostle.runs.identity import changes
from jostle.runs.progress import Progress
from jostle.threat import Threat

_OWN_DRAWS = 2**40 + 1  # a seed that the run is unlikely to have used


@dataclass(frozen=True)
class Verification:
    """How many examples were `checked`, and the samples whose stored verdict `failed` to hold."""

    checked: int
    failed: tuple[int, ...]


@host_by_default()
def verify(
    run: str | Path,
    model: Model,
    data: Any,
    *,
    batch_size: int | None = None,
    device: str | torch.device | None = None,
) -> Verification:
    """Check each stored example's distance, box and mask, and that it reaches the run's goal.

    `model` and `data` must be those of the run. Its `mean` and `std` are applied again.
    """
    folder, samples = RunFolder(run), as_samples(data, accepted_by(model))
    result = folder.load_result()
    settings, threat = result.settings, stored_threat(folder)
    size = settings["batch_size"] if batch_size is None else batch_size
    require_count("batch_size", size)
    first = samples.inputs(torch.arange(1))
    normalized = fitted(model, samples, settings["mean"], settings["std"])
    with open_model(
        normalized, samples, batch_size=size, device=device, seed=_OWN_DRAWS
    ) as classifier:
        identity = {
            "model": model_identity(classifier, first),
            "data": data_identity(samples, threat, Progress(visible=False)),
        }
        if changed := changes(folder.manifest(), identity):
            raise InputError(
                f"This is not what the run in {folder.path} evaluated: {'; '.join(changed)}. "
                "Give the run's own model and data."
            )
        checker = Checker(classifier, settings["votes"])
        proven, checked, batches = torch.zeros(result.count, dtype=torch.bool), 0, Batches(size)

        def check(indices: Tensor, examples: Tensor, rows: Tensor) -> None:
            index = indices[rows]
            x = samples.inputs(index).to(classifier.attack_device)
            annotations = Annotations.of(samples, threat.goal, index, x.device)
            candidates = examples[rows].to(x)
            judged = checker.judge(candidates, annotations)
            # New draws of a random model may turn a close vote, and refute only a clear one.
            holds = (judged.wrong | ~judged.clear) & threat.admits(x, candidates, index)
            claimed = result.distances[index] * (1 + 1e-9)
            proven[index] = holds.cpu() & (threat.distance(x, candidates).cpu() <= claimed)

        for indices, examples in result.examples():
            batches.run(partial(check, indices, examples), torch.arange(len(indices)))
            checked += len(indices)
    claims = torch.tensor([verdict == "broken" for verdict in result.verdicts])
    return Verification(checked, tuple((claims & ~proven).nonzero()[:, 0].tolist()))


def stored_threat(folder: RunFolder) -> Threat:
    manifest = folder.manifest()
    return Threat.restored(manifest["data"]["shape"], manifest["settings"], folder.threat())
