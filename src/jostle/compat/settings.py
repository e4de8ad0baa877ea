"""What scripts edit on `.apgd`, `.apgd_targeted`, `.fab` and `.square`, by the original names."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from torch import Tensor

from jostle.attacks import APGD, FAB, Square
from jostle.errors import require_choice
from jostle.search.repertoire import autoattack
from jostle.threat import LINF, parse_norm

ATTACK_OBJECTS = ("apgd", "apgd_targeted", "fab", "square")


class _Runnable:
    __slots__ = ("_run",)  # so that `vars` gives the settings alone
    _run: Callable[..., Tensor]


@dataclass
class Settings(_Runnable):
    """The settings of one attack. As in the original, it has its own radius and norm."""

    eps: float
    norm: str
    n_restarts: int

    # These are no fields, since they do not affect the ensemble's result or its state file.
    seed = None
    verbose = False
    _built_in: ClassVar[dict[str, object]] = {}
    """The original's further settings, with the only value that jostle has for each."""

    def perturb(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """Return `x`, with an example in place of each input that this attack alone breaks.

        Without `y`, the model's own predictions are the labels.
        """
        return self._run(self._attack_name(), x, y, self.seed)

    def _attack_name(self) -> str:
        raise NotImplementedError

    def _values(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass
class APGDSettings(Settings):
    n_iter: int = APGD.steps
    eot_iter: int = APGD.draws
    use_largereps: bool = False

    loss = "ce"
    _built_in: ClassVar[dict[str, object]] = {
        "thr_decr": 0.75,
        "n_iter_2": 22,
        "n_iter_min": 6,
        "size_decr": 3,
        "n_iter_orig": APGD.steps,
    }

    def perturb(self, x: Tensor, y: Tensor | None = None, best_loss: bool = False) -> Tensor:
        """Attack `x`. With `best_loss`, every input is replaced by its point of highest loss."""
        return self._run(self._attack_name(), x, y, self.seed, best_loss)

    def _attack_name(self) -> str:
        require_choice("apgd.loss", self.loss, ("ce", "dlr"))
        return f"apgd-{self.loss}"


@dataclass
class TargetedAPGDSettings(APGDSettings):
    n_target_classes: int = 9

    loss = "dlr-targeted"
    _built_in: ClassVar[dict[str, object]] = APGDSettings._built_in | {"loss": loss}

    def _attack_name(self) -> str:
        return "apgd-t"


@dataclass
class FABSettings(Settings):
    n_iter: int = FAB.steps
    n_target_classes: int = 9

    targeted = False
    _built_in: ClassVar[dict[str, object]] = {"alpha_max": 0.1, "eta": 1.05, "beta": 0.9}

    def _attack_name(self) -> str:
        return "fab-t" if self.targeted else "fab"


@dataclass
class SquareSettings(Settings):
    n_queries: int = Square.queries
    p_init: float = Square.p_init
    rescale_schedule: bool = Square.rescale
    loss: str = "margin"

    _built_in: ClassVar[dict[str, object]] = {"targeted": False, "return_all": False}

    def _attack_name(self) -> str:
        return "square"


class Configuration:
    """The part of `AutoAttack` that says which attacks run, and how."""

    eight_bit = False
    model: Any
    logger: Any

    def __init__(self, eps: float, norm: str, attacks: list[str], version: str) -> None:
        self.epsilon, self.norm, self.attacks_to_run, self.version = eps, norm, attacks, version
        self.apgd = APGDSettings(eps, norm, n_restarts=5)
        self.apgd_targeted = TargetedAPGDSettings(eps, norm, n_restarts=1)
        self.fab = FABSettings(eps, norm, n_restarts=5)
        self.square = SquareSettings(eps, norm, n_restarts=1)
        self.set_version(version)

    def set_version(self, version: str = "standard") -> None:
        """Take on a version's attacks and settings. What it does not mention stays as it is."""
        require_choice("version", version, ("standard", "plus", "rand", "custom", "jostle"))
        self.version = version
        if version == "standard":
            self._take_on(autoattack(parse_norm(self.norm)))
        elif version == "plus":
            self._take_on(autoattack(LINF))
            self.attacks_to_run = ["apgd-ce", "apgd-dlr", "fab", "square", "apgd-t", "fab-t"]
            self.apgd.n_restarts = self.fab.n_restarts = 5
        elif version == "rand":
            self.attacks_to_run = ["apgd-ce", "apgd-dlr"]
            self.apgd.n_restarts, self.apgd.eot_iter = 1, 20
        elif version == "jostle":
            self.attacks_to_run = []

    def _take_on(self, ensemble: tuple[Any, ...]) -> None:
        """Copy the standard version from the search, which runs it in its thorough effort."""
        apgd, targeted, fab, square = ensemble
        self.attacks_to_run = [attack.name.lower() for attack in ensemble]
        for settings, attack in (self.apgd, apgd), (self.apgd_targeted, targeted), (self.fab, fab):
            settings.n_restarts = len(attack.restarts)
        self.apgd_targeted.n_target_classes, self.fab.n_target_classes = targeted.rivals, fab.rivals
        self.square.n_queries = square.method.queries
        if apgd.method.large_radii:
            self.apgd.use_largereps = self.apgd_targeted.use_largereps = True


def departures(config: Configuration) -> list[str]:
    """Say in words how `config` differs from the standard version."""
    if config.version != "standard":
        return [f"the version is {config.version!r}"]
    given, usual = map(
        _values, (config, Configuration(config.epsilon, config.norm, [], "standard"))
    )
    return [f"{k} is {given[k]!r} and not {usual[k]!r}" for k in usual if given[k] != usual[k]]


def _values(config: Configuration) -> dict[str, Any]:
    values = {"attacks_to_run": config.attacks_to_run, "eight_bit": config.eight_bit}
    for owner in ATTACK_OBJECTS:
        values |= {f"{owner}.{k}": value for k, value in getattr(config, owner)._values().items()}
    return values
