"""Turn the settings into a fixed list of runs. No edit is passed over in silence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from jostle.attacks import APGD, FAB, Square
from jostle.attacks.own_parts import objective_of
from jostle.compat.log import Log
from jostle.compat.settings import FIXED, Configuration, Settings
from jostle.data.samples import Samples
from jostle.engine import Asking, Method, Task
from jostle.errors import InputError, require_choice, require_count
from jostle.models.classifier import Classifier
from jostle.models.gradients import Objective
from jostle.parts.logits import widen
from jostle.parts.losses import DLR, CrossEntropy
from jostle.threat import L1, Threat, parse_norm

_OWNERS = {
    "apgd-ce": "apgd",
    "apgd-dlr": "apgd",
    "apgd-t": "apgd_targeted",
    "fab": "fab",
    "fab-t": "fab",
    "square": "square",
}


@dataclass(frozen=True)
class Stage:
    """One named attack.

    Attributes:
        runs: For each run, the method and the target's rank among the wrong classes, from 0.
    """

    name: str
    threat: Threat
    runs: Sequence[tuple[Method[Any], int | None]]
    settings: Settings

    def describe(self) -> dict[str, Any]:
        """Give the settings for a state file, without the defaults that older files lack."""
        given = {"attack": self.name, **self.settings._values(), "eight_bit": self.threat.eight_bit}
        optional = (("loss", "margin"), ("eight_bit", False))
        return {name: value for name, value in given.items() if (name, value) not in optional}


@dataclass(frozen=True, kw_only=True)
class _OriginallyPacedAPGD(APGD):
    """As in the original, the step size follows the schedule of 100 steps, whatever `steps` is."""

    def _paced_for(self) -> int:
        return APGD.steps

    def _objective(self, task: Task) -> Objective:
        return objective_of(self.loss, task, strict=True)


@dataclass(frozen=True, kw_only=True)
class _CrossEntropySquare(Square):
    """Square lowers a margin, so it is shown logits whose margin is minus the cross-entropy."""

    def _step(self, task: Task, state: Any, step: Tensor, probe: Any) -> Asking[Any]:
        def logits(points: Tensor) -> Asking[Tensor]:
            seen, labels = widen((yield from probe.logits(points))), task.labels[:, None]
            return torch.zeros_like(seen).scatter(1, labels, seen.log_softmax(1).gather(1, labels))

        disguised: Any = SimpleNamespace(logits=logits)
        return super()._step(task, state, step, disguised)


def plan(
    config: Configuration,
    names: Sequence[str],
    classifier: Classifier,
    data: Samples,
    log: Log,
    alone: bool = False,
) -> list[Stage]:
    """Make a stage for each of `names`. `alone` is for a call of an attack's own `perturb`."""
    classifier.check_classes("labels", data.labels)
    if not names:
        log.doubt("no-attacks", "attacks_to_run is empty, so the figure is the clean accuracy.")
    stages, classes = [], classifier.classes
    for name in names:
        require_choice("An attack's name", name, _OWNERS)
        settings = getattr(config, _OWNERS[name])
        _review(config, settings, log)
        restarts = settings.n_restarts
        if name == "fab-t" and restarts > 1 and not alone:
            if "fab" not in config.attacks_to_run:
                log.warn(
                    "ignored-restarts",
                    "As in the original, fab-t runs once per target, although fab.n_restarts is "
                    f"{restarts}. Set it to 1, or add 'fab' to the attacks.",
                )
            restarts = 1
        rivals = _rivals(name, settings, classes, log)
        methods = [_method(name, settings, restart, classes, log) for restart in range(restarts)]
        runs = [(method, rival) for rival in rivals for method in methods]
        threat = replace(_threat(settings, data.shape, log), eight_bit=config.eight_bit)
        stages.append(Stage(name, threat, runs, settings))
    return stages


def _review(config: Configuration, settings: Settings, log: Log) -> None:
    """Refuse an edit that only the original would follow, and warn of one that neither does."""
    owner = settings._owner
    fixed = FIXED[owner] | {"eps_orig": settings.eps, "is_tf_model": False}
    fixed |= {"model": config.model, "predict": config.model, "logger": config.logger}
    # The original fails on any device but the model's, which is where jostle runs.
    supported = {*settings._values(), *fixed, "seed", "verbose", "device"}
    supported |= {"apgd": {"loss"}, "fab": {"targeted"}}.get(owner, set())
    for name, value in vars(settings).items():
        if name in ("_owner", "_run"):
            continue
        if value != fixed[name] if name in fixed else callable(value):
            raise InputError(
                f"The original follows an edit of {owner}.{name}, and jostle cannot. Remove the "
                "edit, or call an attack from jostle.attacks, which takes any loss and targets."
            )
        if name not in supported:
            log.warn("unknown-setting", f"{owner}.{name} is not supported, and has no effect.")
        elif name.startswith("n_") or name == "eot_iter":
            require_count(f"{owner}.{name}", value)
    if (settings.eps, parse_norm(settings.norm)) != (config.epsilon, parse_norm(config.norm)):
        log.doubt(
            "stale-threat",
            f"{owner} runs at {settings.norm} {settings.eps}, not at {config.norm} "
            f"{config.epsilon}: as in the original, later edits of epsilon and norm do not reach "
            "the attacks. Make a new AutoAttack for each radius.",
        )


def _rivals(name: str, settings: Settings, classes: int, log: Log) -> Sequence[int | None]:
    if not name.endswith("-t"):
        return [None]
    if settings.n_target_classes >= classes:
        log.warn(
            "few-classes",
            f"{_OWNERS[name]}.n_target_classes is {settings.n_target_classes}, but the model has "
            f"only {classes - 1} wrong classes. Each of them is used once.",
        )
    return range(min(settings.n_target_classes, classes - 1))


def _method(name: str, settings: Settings, restart: int, classes: int, log: Log) -> Method[Any]:
    if name == "square":
        require_choice("square.loss", settings.loss, ("margin", "ce"))
        kind = Square if settings.loss == "margin" else _CrossEntropySquare
        return kind(
            queries=settings.n_queries, p_init=settings.p_init, rescale=settings.rescale_schedule
        )
    if name.startswith("fab"):
        return FAB(steps=settings.n_iter, random_start=restart > 0)
    if classes < {"apgd-dlr": 3, "apgd-t": 4}.get(name, 0):
        log.warn(
            "few-classes",
            f"The DLR loss of {name} is not defined for {classes} classes, and the original fails. "
            "Its numerator, the difference of two logits, is used instead.",
        )
    return _apgd(name, settings, log)


def _apgd(name: str, settings: Settings, log: Log) -> APGD:
    owner, sparse = settings._owner, parse_norm(settings.norm) is L1
    large_radii, steps = settings.use_largereps and sparse, settings.n_iter
    if settings.use_largereps and not sparse:
        log.warn("unknown-setting", f"{owner}.use_largereps has no effect except under L1.")
    if steps != APGD.steps and large_radii:
        steps = APGD.steps
        log.warn(
            "stale-schedule",
            f"As in the original, use_largereps takes {steps} steps whatever {owner}.n_iter is. "
            "Turn it off, or call jostle.attacks.APGD(steps=..., large_radii=True).",
        )
    elif steps != APGD.steps and not sparse:
        log.warn(
            "stale-schedule",
            f"As in the original, {owner} takes {steps} steps but shortens them on the schedule "
            f"for {APGD.steps}. jostle.attacks.APGD(steps={steps}) fits the schedule to them.",
        )
    loss = CrossEntropy() if name == "apgd-ce" else DLR()
    return _OriginallyPacedAPGD(
        loss=loss, steps=steps, draws=settings.eot_iter, large_radii=large_radii
    )


def _threat(settings: Settings, shape: tuple[int, ...], log: Log) -> Threat:
    eps = read_radius(settings.eps)
    try:
        return Threat.build(shape, eps, settings.norm)
    except InputError as covers_the_box:
        # Scripts do this on purpose, to see the accuracy fall to zero.
        log.warn("huge-radius", str(covers_the_box))
        return Threat.build(shape, 0.0, settings.norm).at(eps)


def read_radius(eps: Any) -> float:
    try:
        radius = float(eps)
    except (TypeError, ValueError, RuntimeError):
        radius = math.nan
    if not 0 <= radius < math.inf:
        raise InputError(
            f"eps must be one finite number, 0 or above; got {eps!r}. For a radius per sample or "
            "per feature, use jostle.evaluate."
        )
    return radius
