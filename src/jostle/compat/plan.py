"""Turn the settings into a fixed list of runs, and warn of edits that do not do what they seem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from jostle.attacks import APGD, FAB, Square
from jostle.attacks.own_parts import objective_of
from jostle.compat.log import Log
from jostle.compat.settings import ORIGINAL_STEPS, APGDSettings, Configuration, Settings
from jostle.engine import Method, Task
from jostle.errors import InputError, require_choice, require_count
from jostle.models.gradients import Objective
from jostle.parts.losses import DLR, CrossEntropy, Loss
from jostle.threat import L1, Threat, parse_norm

_HOLDERS = {
    "apgd-ce": "apgd",
    "apgd-dlr": "apgd",
    "apgd-t": "apgd_targeted",
    "fab": "fab",
    "fab-t": "fab",
    "square": "square",
}
# The original overwrites these before each run, or they only change what it prints.
_HARMLESS = {"verbose", "seed", "loss", "targeted", "device"}


@dataclass(frozen=True)
class Restart:
    method: Method[Any]
    rival: int | None
    """The target's rank among the wrong classes, from 0."""


@dataclass(frozen=True)
class Stage:
    """One named attack. Each of its runs sees the samples that are still correct."""

    name: str
    threat: Threat
    runs: Sequence[Restart]
    settings: Settings

    def describe(self) -> dict[str, Any]:
        """In AutoAttack's own names, which state files can rely on."""
        given = {field.name: getattr(self.settings, field.name) for field in fields(self.settings)}
        return {"attack": self.name, **given} | (
            {"eight_bit": True} if self.threat.eight_bit else {}
        )


@dataclass(frozen=True, kw_only=True)
class _OriginallyPacedAPGD(APGD):
    def _paced_for(self) -> int:
        return ORIGINAL_STEPS

    def _objective(self, task: Task) -> Objective:
        return objective_of(self.loss, task, strict=True)


def plan(
    config: Configuration, names: Sequence[str], shape: tuple[int, ...], classes: int, log: Log
) -> list[Stage]:
    if isinstance(config.attacks_to_run, str):
        raise InputError(f"attacks_to_run must be a list, such as [{config.attacks_to_run!r}].")
    if not names:
        log.warn("no-attacks", "attacks_to_run is empty, so the figure is the clean accuracy.")
    stages = []
    for name in names:
        require_choice("An attack's name", name, _HOLDERS)
        holder = _HOLDERS[name]
        settings = getattr(config, holder)
        _review(config, holder, settings, log)
        rivals = _rivals(name, holder, settings, classes, log)
        methods = _restarts(name, holder, config, classes, log)
        runs = [Restart(method, rival) for rival in rivals for method in methods]
        threat = replace(_threat(settings, shape, log), eight_bit=config.eight_bit)
        stages.append(Stage(name, threat, runs, settings))
    return stages


def _review(config: Configuration, holder: str, settings: Settings, log: Log) -> None:
    for name, value in vars(settings).items():
        if name not in _HARMLESS | {field.name for field in fields(settings)}:
            log.warn("unknown-setting", f"{holder}.{name} is not supported, and has no effect.")
        elif name.startswith("n_") or name == "eot_iter":
            require_count(f"{holder}.{name}", value)
    if (settings.eps, parse_norm(settings.norm)) != (config.epsilon, parse_norm(config.norm)):
        log.warn(
            "stale-threat",
            f"{holder} runs at {settings.norm} {settings.eps}, not at {config.norm} "
            f"{config.epsilon}: as in the original, later edits of epsilon and norm do not reach "
            "the attacks. Make a new AutoAttack for each radius.",
        )


def _rivals(name: str, holder: str, settings: Any, classes: int, log: Log) -> Sequence[int | None]:
    if not name.endswith("-t"):
        return [None]
    if settings.n_target_classes >= classes:
        log.warn(
            "few-classes",
            f"{holder}.n_target_classes is {settings.n_target_classes}, but the model has only "
            f"{classes - 1} wrong classes. Each of them is used once.",
        )
    return range(min(settings.n_target_classes, classes - 1))


def _restarts(
    name: str, holder: str, config: Configuration, classes: int, log: Log
) -> Sequence[Method[Any]]:
    fab, square = config.fab, config.square
    if name == "square":
        attack = Square(
            queries=square.n_queries, p_init=square.p_init, rescale=square.rescale_schedule
        )
        return [attack] * square.n_restarts
    if name == "fab":
        return [FAB(steps=fab.n_iter, random_start=i > 0) for i in range(fab.n_restarts)]
    if name == "fab-t":
        if fab.n_restarts > 1 and "fab" not in config.attacks_to_run:
            log.warn(
                "ignored-restarts",
                f"As in the original, fab-t runs once per target, although fab.n_restarts is "
                f"{fab.n_restarts}. Set it to 1, or add 'fab' to the attacks.",
            )
        return [FAB(steps=fab.n_iter)]
    settings = getattr(config, holder)
    return [_apgd(_loss(name, classes, log), holder, settings, log)] * settings.n_restarts


def _loss(name: str, classes: int, log: Log) -> Loss:
    if name == "apgd-ce":
        return CrossEntropy()
    if classes < (4 if name == "apgd-t" else 3):
        log.warn(
            "few-classes",
            f"The DLR loss of {name} is not defined for {classes} classes, and the original fails. "
            "Its numerator, the difference of two logits, is used instead.",
        )
    return DLR()


def _apgd(loss: Loss, holder: str, settings: APGDSettings, log: Log) -> APGD:
    sparse = parse_norm(settings.norm) is L1
    large_radii, steps = settings.use_largereps and sparse, settings.n_iter
    if settings.use_largereps and not sparse:
        log.warn("unknown-setting", f"{holder}.use_largereps has no effect except under L1.")
    if steps != ORIGINAL_STEPS and large_radii:
        steps = ORIGINAL_STEPS
        log.warn(
            "stale-schedule",
            f"As in the original, use_largereps takes {steps} steps whatever {holder}.n_iter is. "
            "Turn it off, or call jostle.attacks.APGD(steps=..., large_radii=True).",
        )
    elif steps != ORIGINAL_STEPS and not sparse:
        log.warn(
            "stale-schedule",
            f"As in the original, {holder} takes {steps} steps but shortens them on the schedule "
            f"for {ORIGINAL_STEPS}. jostle.attacks.APGD(steps={steps}) fits the schedule to them.",
        )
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
