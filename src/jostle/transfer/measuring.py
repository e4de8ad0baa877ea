"""Craft and test, one batch at a time."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from jostle.attacks import pgd
from jostle.attacks.base import CallableAttack, perturb, require_attack
from jostle.data.loading import as_samples
from jostle.data.question import read_threat
from jostle.data.samples import Samples, Tensors
from jostle.devices import host_by_default, with_float64
from jostle.engine import Checker
from jostle.engine.driver import Driver
from jostle.errors import InputError
from jostle.evaluation.request import Request
from jostle.models.classifier import Classifier, Model, Traits
from jostle.models.fitting import fitted
from jostle.models.notices import about_state
from jostle.models.opening import open_model
from jostle.parts.logits import widen
from jostle.results.notice import Notice
from jostle.runs.fingerprints import checked_inputs
from jostle.runs.progress import Progress
from jostle.transfer.matrix import Matrix
from jostle.types import Bounds, Data, Radius

Sources = Sequence[str | Sequence[str]]


@host_by_default()
def measure(
    models: Mapping[str, Model],
    data: Data,
    *,
    eps: Radius,
    sources: Sources | None = None,
    attack: CallableAttack[Any] | None = None,
    norm: str = "Linf",
    bounds: Bounds = (0.0, 1.0),
    eight_bit: bool = False,
    seed: int = 0,
    batch_size: int | None = None,
    progress: bool = False,
) -> Matrix:
    """Craft an example for every sample on each source, and test it on every model.

    Args:
        models: By name. All take the same inputs (see `Adapted`) and have the same classes.
            A model with `feature_names_in_` gets a table's columns in that order.
        data: A pair (inputs, labels), a `Dataset` or a `DataLoader`, as for `jostle.evaluate`.
        eps: The radius, in the units of those inputs.
        sources: The names to craft on, by default all. A tuple of names is one ensemble.
        attack: A jostle attack that does not stop at its first success. By default `pgd(steps=10)`.
        norm: "Linf", "L2" or "L1".
        bounds: The range of valid input values.
        eight_bit: Craft examples that lose nothing when saved as 8-bit images.
        seed: Decides the random starts.
        batch_size: By default chosen from the inputs' size. Halved when memory runs out.
        progress: Show progress on standard error.

    Raises:
        InputError: The arguments cannot be used. The message names the cause and the cure.
    """
    attack = pgd(steps=10) if attack is None else attack
    require_attack(attack)
    if attack._stops_early():
        raise InputError(
            "This attack stops at its first success, and examples on the source's boundary hardly "
            "transfer. Use one that goes on, such as jostle.attacks.pgd(steps=10)."
        )
    members = _read_sources(sources, models)
    with torch.inference_mode(False), Progress(progress) as shown, ExitStack() as stack:
        samples = as_samples(data)
        if samples.extra_names:
            raise InputError("A transfer cannot be combined with further model inputs.")
        for code, message in samples.notices:
            Notice(message, code).warn()
        threat = read_threat(samples, eps=eps, norm=norm, bounds=bounds, eight_bit=eight_bit)
        request = Request(threat=threat, seed=seed, batch_size=batch_size)
        classifiers = _open_all(models, samples, request, stack)
        for _ in checked_inputs(samples, threat, shown):
            pass
        crafters = {name: _joined([classifiers[m] for m in members[name]]) for name in members}
        checkers = {name: Checker(classifier) for name, classifier in classifiers.items()}
        blank = torch.zeros(len(samples), dtype=torch.bool)
        correct = {target: blank.clone() for target in models}
        fooled = {(source, target): blank.clone() for source in members for target in models}
        device = next(iter(crafters.values())).device

        def craft_and_test(rows: Tensor) -> None:
            x, y = samples.inputs(rows).to(device), samples.labels[rows].to(device)
            for target, checker in checkers.items():
                correct[target][rows] = ~checker.judge_clean(x, y, rows).wrong.cpu()
            for source, crafter in crafters.items():
                batch, first = Tensors(x, y), int(rows[0])
                examples = perturb(
                    attack, crafter, batch, threat.of(rows), seed, len(rows), first=first
                )
                for target, checker in checkers.items():
                    wrong, _ = checker.confirm(threat, x, examples, y, rows)
                    fooled[source, target][rows] = wrong.cpu()
            shown.advance(len(rows) * len(members))

        shown.begin("crafting and testing", len(samples) * len(members))
        used = [*crafters.values(), *classifiers.values()]
        size = min(request.batch_size_for(classifier, samples) for classifier in used)
        Driver(size).map(craft_and_test, torch.arange(len(samples)))
    return Matrix(members, correct, fooled)


def _read_sources(
    sources: Sources | None, models: Mapping[str, Model]
) -> dict[str, tuple[str, ...]]:
    """List the models of each source, under a name such as "a + b"."""
    if not isinstance(models, Mapping) or not all(isinstance(name, str) for name in models):
        raise InputError("models must be a dict from names to models, such as {'a': a, 'b': b}.")
    given = list(models) if sources is None else [sources] if isinstance(sources, str) else sources
    groups: list[Any] = [one if isinstance(one, tuple | list) else (one,) for one in given]
    if not groups or not all(group and all(m in list(models) for m in group) for group in groups):
        raise InputError(
            f"sources must list at least one name, or tuple of names, from {', '.join(models)}."
        )
    return {" + ".join(group): tuple(group) for group in groups}


def _open_all(
    models: Mapping[str, Model], data: Samples, request: Request, stack: ExitStack
) -> dict[str, Classifier]:
    classifiers = {}
    for name, model in models.items():
        try:
            opened = open_model(
                fitted(model, data), data, batch_size=request.batch_size, seed=request.seed
            )
            classifiers[name] = stack.enter_context(opened)
            classifiers[name].check_classes("labels", data.labels)
        except InputError as error:
            cure = "\nIf it takes another size, wrap it in jostle.transfer.Adapted."
            raise InputError(f"{name}: {error}{cure if error.__cause__ else ''}") from error
        for notice in about_state(classifiers[name].traits):
            notice.warn()
    if len({classifier.classes for classifier in classifiers.values()}) > 1:
        counts = ", ".join(f"{name} has {c.classes}" for name, c in classifiers.items())
        raise InputError(f"The models' classes differ: {counts}. Give models of one task.")
    return classifiers


def _joined(members: Sequence[Classifier]) -> Classifier:
    """Make an ensemble, which gives the mean of the members' logits (Dong et al., 2018)."""

    def mean_logits(x: Tensor) -> Tensor:
        logits = [member.logits(x) for member in members]
        return logits[0] if len(logits) == 1 else torch.stack(list(map(widen, logits))).mean(0)

    # The member that is hardest to differentiate decides how all are.
    kinds = ("own", "zero", "nan", "missing", "reentrant")
    worst = max((m.traits for m in members), key=lambda traits: kinds.index(traits.gradient))
    spoils_all = len(members) == 1 or worst.backward_error or worst.gradient == "reentrant"
    traits = Traits(
        worst.classes,
        gradient=worst.gradient if spoils_all else "own",
        backward_error=worst.backward_error,
    )
    return Classifier(mean_logits, with_float64(members[0].device), traits=traits)
