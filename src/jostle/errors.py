"""The error that jostle raises for bad input, and the checks that several layers share."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from jostle.limits import MOST


class InputError(ValueError):
    """Something the caller gave cannot be used. The message names the cause and the cure."""


class NotClassesError(InputError):
    """The labels or the outputs are not those of a classifier."""


def require_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if name in MOST:
        require_within(name, value)


def require_within(limit: str, value: object, what: str | None = None, cure: str = "") -> None:
    """`what` is the caller's name for the value. The caller checks that it is a number."""
    if isinstance(value, Real) and not value <= MOST[limit]:
        raise InputError(
            f"{what or limit} is {value:,}, and can be at most {MOST[limit]:,}. {cure}".strip()
        )


def require_positive(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a number above 0, not {value!r}.")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
