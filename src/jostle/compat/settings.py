"""What scripts edit on `.apgd`, `.apgd_targeted`, `.fab` and `.square`, by the original names."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from jostle.attacks import APGD, FAB, Square
from jostle.errors import require_choice
from jostle.search.repertoire import autoattack
from jostle.threat import LINF, parse_norm

_APGD = {"n_iter": APGD.steps, "eot_iter": APGD.draws, "use_largereps": False}
DEFAULTS: dict[str, dict[str, Any]] = {
    "apgd": {"n_restarts": 5, **_APGD},
    "apgd_targeted": {"n_restarts": 1, **_APGD, "n_target_classes": 9},
    "fab": {"n_restarts": 5, "n_iter": FAB.steps, "n_target_classes": 9},
    "square": {
        "n_restarts": 1,
        "n_queries": Square.queries,
        "p_init": Square.p_init,
        "rescale_schedule": Square.rescale,
        "loss": "margin",
    },
}
"""The settings that decide the figure, beside `eps` and `norm`. State files rely on their order."""

_SCHEDULE = {"thr_decr": 0.75, "n_iter_2": 22, "n_iter_min": 6, "size_decr": 3, "n_iter_orig": 100}
FIXED: dict[str, dict[str, Any]] = {
    "apgd": _SCHEDULE,
    "apgd_targeted": _SCHEDULE | {"loss": "dlr-targeted"},
    "fab": {"alpha_max": 0.1, "eta": 1.05, "beta": 0.9},
    "square": {"targeted": False, "return_all": False},
}
"""The original's further settings, with the only value that jostle has for each."""


class Settings(SimpleNamespace):
    """Stands in for one of the original's attacks, which each have their own radius and norm."""

    seed = None
    verbose = False
    loss = "ce"
    targeted = False

    def perturb(self, x: Tensor, y: Tensor | None = None, best_loss: bool = False) -> Tensor:
        """Return `x`, with an example in place of each input that this attack alone breaks.

        Without `y`, the model's own predictions are the labels. With `best_loss`, APGD replaces
        every input by its point of highest loss.
        """
        name = {
            "apgd": f"apgd-{self.loss}",
            "apgd_targeted": "apgd-t",
            "fab": "fab-t" if self.targeted else "fab",
            "square": "square",
        }[self._owner]
        if self._owner == "apgd":
            require_choice("apgd.loss", self.loss, ("ce", "dlr"))
        return self._run(name, x, y, self.seed, best_loss)

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("eps", "norm", *DEFAULTS[self._owner])}


class Configuration:
    """The part of `AutoAttack` that says which attacks run, and how."""

    eight_bit = False
    model: Any
    logger: Any

    def __init__(
        self, eps: float, norm: str, version: str, run: Callable[..., Tensor] | None = None
    ) -> None:
        self.epsilon, self.norm = eps, norm
        self.attacks_to_run: list[str] = []
        self.apgd, self.apgd_targeted, self.fab, self.square = (
            Settings(_owner=owner, _run=run, eps=eps, norm=norm, **values, **FIXED[owner])
            for owner, values in DEFAULTS.items()
        )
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
        """Copy the standard version from the search, which holds its only definition."""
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
    given, usual = _values(config), _values(Configuration(config.epsilon, config.norm, "standard"))
    return [f"{k} is {given[k]!r} and not {usual[k]!r}" for k in usual if given[k] != usual[k]]


def _values(config: Configuration) -> dict[str, Any]:
    values = {"attacks_to_run": config.attacks_to_run, "eight_bit": config.eight_bit}
    for owner in DEFAULTS:
        values |= {f"{owner}.{k}": value for k, value in getattr(config, owner)._values().items()}
    return values
