"""Read --criterion: a ready-made one, or a function in the user's code."""

from jostle import criteria
from jostle.cli.values import names, number
from jostle.errors import InputError
from jostle.loading.user_code import load_function

_READY_MADE = {name.lower(): getattr(criteria, name) for name in criteria.__all__}
_SWITCHES = {"true": True, "false": False}


def load_criterion(text: str) -> criteria.Criterion:
    """Build it from a call such as TopK(5), or import it from file.py:name or module:name."""
    source, colon, function = text.rpartition(":")
    if colon:
        return load_function(source, function, "--criterion")
    name, _, inside = text.lower().partition("(")
    arguments = [part.rpartition("=") for part in names(inside.rstrip(") "))]
    try:
        named = {key.strip(): _value(value.strip()) for key, _, value in arguments if key}
        return _READY_MADE[name.strip()](*(_value(v) for k, _, v in arguments if not k), **named)
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(
            f"--criterion takes one of {', '.join(criteria.__all__)} with its arguments, such as "
            f"'TopK(5)', or file.py:name. {text!r} failed: {error}"
        ) from None


def _value(text: str) -> float:
    if text in _SWITCHES:
        return _SWITCHES[text]
    return int(text) if text.isdecimal() else number(text)
