"""Read --criterion: a ready-made one, or a function in the user's code."""

import re

from jostle import criteria
from jostle.cli.values import names, number
from jostle.errors import InputError
from jostle.loading.user_code import load_function

_FLAGS = {"true": True, "false": False}


def load_criterion(text: str | None) -> criteria.Criterion | None:
    """From a call as in Python, such as TopK(5), or from file.py:name or module:name."""
    if text is None:
        return None
    known = {name.lower(): getattr(criteria, name) for name in criteria.__all__}
    call = re.fullmatch(r"\s*(\w+)\s*(?:\((.*)\))?\s*", text)
    if not call and ":" in text:
        source, _, name = text.rpartition(":")
        return load_function(source, name, "--criterion")
    if not call or call[1].lower() not in known:
        raise InputError(
            f"--criterion takes one of {', '.join(criteria.__all__)} with its arguments, such as "
            f"'TopK(5)', or file.py:name; got {text!r}."
        )

    def read(value: str) -> float:
        found = _FLAGS.get(value.strip().lower())
        exact = number("--criterion", value) if found is None else found
        return int(exact) if value.strip().isdecimal() else exact

    arguments = [part.rpartition("=") for part in names("--criterion", call[2] or "")]
    named = {name.strip(): read(value) for name, _, value in arguments if name}
    try:
        return known[call[1].lower()](*(read(v) for name, _, v in arguments if not name), **named)
    except TypeError as error:
        raise InputError(f"--criterion {text}: {error}") from None
