"""Read the values of flags."""

import re

from jostle.errors import InputError

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


def number(flag: str, text: str) -> float:
    """A decimal number, or a fraction such as 8/255."""
    numerator, slash, denominator = text.partition("/")
    try:
        return float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{flag} takes a number such as 0.5 or 8/255, not {text!r}.") from None


def numbers(flag: str, text: str | None) -> list[float] | None:
    return None if text is None else [number(flag, part) for part in text.split(",")]


def share(flag: str, text: str) -> float:
    """0.45 or 45%."""
    percent = text.strip().endswith("%")
    value = number(flag, text.strip().removesuffix("%")) / (100 if percent else 1)
    if not 0 <= value <= 1:
        raise InputError(f"{flag} takes a fraction such as 0.45, or a percentage such as 45%.")
    return round(value, 12)  # 57% must equal 57/100


def seconds(flag: str, text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smh]?)", text.strip().lower())
    if not match:
        raise InputError(f"{flag} takes a duration such as 90s, 10m or 2h, not {text!r}.")
    return float(match[1]) * _SECONDS[match[2]]
