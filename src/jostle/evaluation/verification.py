"""Check the examples of a stored run again, without the search."""

from dataclasses import dataclass
from pathlib import Path

import torch

from jostle.criteria import Criterion
from jostle.data.subset import Subset
from jostle.devices import host_by_default
from jostle.errors import InputError, require_count
from jostle.evaluation.recheck import Recheck
from jostle.models.black_box import Estimator
from jostle.models.classifier import Model
from jostle.models.fitting import fitted, read_inputs
from jostle.models.opening import open_model
from jostle.runs.fingerprints import identify_samples, probed_identity
from jostle.runs.folder import RunFolder
from jostle.runs.identity import changes
from jostle.runs.journal import rows_of_run
from jostle.runs.progress import Progress
from jostle.threat import Threat
from jostle.threat.criterion_goal import restored_criterion
from jostle.types import Data

_OWN_DRAWS = 2**40 + 1  # a seed that the run is unlikely to have used


@dataclass(frozen=True)
class Verification:
    """How many examples were `checked`, and the samples whose stored verdict `failed` to hold."""

    checked: int
    failed: tuple[int, ...]


@host_by_default()
def verify(
    run: str | Path,
    model: Model | Estimator,
    data: Data,
    *,
    criterion: Criterion | None = None,
    batch_size: int | None = None,
    device: str | torch.device | None = None,
) -> Verification:
    """Check each stored example's distance, box and mask, and that it reaches the run's goal.

    `model` and `data` must be those of the run. Its `mean` and `std` are applied again. The samples
    may come in any order, and `failed` counts them in the run's. `criterion` is needed only if the
    run had a function of yours.
    """
    folder, quiet = RunFolder(run), Progress(visible=False)
    result = folder.load_result()
    settings, origin = result.settings, result._origin
    criterion = restored_criterion(settings, criterion)
    model, samples = read_inputs(model, data, criterion)
    threat = stored_threat(folder, criterion)
    size = settings["batch_size"] if batch_size is None else batch_size
    require_count("batch_size", size)
    if list(samples.shape) != (shape := origin.manifest["data"]["shape"]):
        cause = f"the data has other inputs, of shape {list(samples.shape)} in place of {shape}"
        raise _other_run(folder, [cause])
    identity, keys = identify_samples(samples, threat, quiet)
    if identity != origin.manifest["data"]:
        samples = Subset(samples, rows_of_run(len(samples), origin.keys, keys), "")
        identity = identify_samples(samples, threat, quiet)[0]
    normalized = fitted(model, samples, settings["mean"], settings["std"])
    proven, checked = torch.zeros(result.count, dtype=torch.bool), 0
    with open_model(
        normalized, samples, batch_size=size, device=device, seed=_OWN_DRAWS, goal=threat.goal
    ) as classifier:
        found = {"model": probed_identity(classifier, samples), "data": identity}
        if differences := changes(origin.manifest, found):
            raise _other_run(folder, differences)
        recheck = Recheck(classifier, samples, threat, size)
        for indices, examples in result.examples():
            seen = recheck.judge(indices, examples)
            near = seen.distance <= result.distances[indices] * (1 + 1e-9)
            # New draws of a random model may turn a close vote, and refute only a clear one.
            proven[indices] = (seen.wrong | ~seen.clear) & seen.allowed & near
            checked += len(indices)
    claims = torch.tensor([verdict == "broken" for verdict in result.verdicts])
    return Verification(checked, tuple((claims & ~proven).nonzero()[:, 0].tolist()))


def stored_threat(folder: RunFolder, criterion: Criterion | None = None) -> Threat:
    """Rebuild the threat that a folder's result was found under."""
    origin = folder.origin()
    if origin.threat is None:
        raise InputError(
            f"The record of the threat in {folder.path} is damaged or missing. Repeat the command "
            "that made the run, which writes it again."
        )
    manifest = origin.manifest
    return Threat.restored(
        manifest["data"]["shape"], manifest["settings"], origin.threat, criterion
    )


def _other_run(folder: RunFolder, differences: list[str]) -> InputError:
    return InputError(
        f"This is not what the run in {folder.path} evaluated: {'; '.join(differences)}. Give the "
        "run's own model and data."
    )
