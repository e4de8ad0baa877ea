"""Read the text of a flag. Each reader takes the flag's name, for its error, and the text."""

import re
from pathlib import Path

from jostle.errors import InputError

Range = tuple[float, float]
OpenRange = tuple[float | None, float | None]

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


def flag_name(parameter: str) -> str:
    return f"--{parameter.replace('_', '-')}"


def as_text(value: object) -> str:
    """Write a value as a user would type it."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def names(flag: str, text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def group(text: str) -> str | list[str]:
    """Read a list of columns, or the beginning that their names share."""
    return names("", text) if "," in text else text.strip()


def number(flag: str, text: str) -> float:
    """Read a decimal number, or a fraction such as 8/255."""
    numerator, slash, denominator = text.partition("/")
    try:
        return float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{flag} takes a number such as 0.5 or 8/255, not {text!r}.") from None


def numbers(flag: str, text: str) -> list[float]:
    return [number(flag, part) for part in text.split(",")]


def counts(flag: str, text: str) -> list[int]:
    try:
        return sorted({int(part) for part in text.split(",")})
    except ValueError:
        raise InputError(f"{flag} takes whole numbers such as 7 or 5,10, not {text!r}.") from None


def pair(flag: str, text: str) -> Range:
    if len(ends := numbers(flag, text)) != 2:
        raise InputError(f"{flag} takes two numbers, such as 0,1, not {text!r}.")
    return ends[0], ends[1]


def share(flag: str, text: str) -> float:
    """Read 0.45 or 45%."""
    percent = text.strip().endswith("%")
    value = number(flag, text.strip().removesuffix("%")) / (100 if percent else 1)
    if not 0 <= value <= 1:
        raise InputError(f"{flag} takes a fraction such as 0.45, or a percentage such as 45%.")
    return round(value, 12)  # 57% must equal 57/100


def seconds(flag: str, text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smh]?)", text.strip().lower())):
        raise InputError(f"{flag} takes a duration such as 90s, 10m or 2h, not {text!r}.")
    return float(match[1]) * _SECONDS[match[2]]


def sides(flag: str, text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*(?:[x×,]\s*(\d+))?\s*", text.lower())):
        raise InputError(f"{flag} takes a size such as 5 or 3x8, not {text!r}.")
    return int(match[1]), int(match[2] or match[1])


def text_or_file(flag: str, text: str) -> str | Path:
    return Path(text).expanduser() if text.lower().endswith(".npy") else text


def radius(flag: str, text: str) -> float | dict[str, float]:
    """Read one radius, or one for each column that is named."""
    if "=" not in text:
        return number(flag, text)
    radii = _by_column(flag, text, "age=2,income=5000")
    return {column: number(flag, value) for column, value in radii.items()}


def bounds(flag: str, text: str) -> Range | dict[str, OpenRange] | Path:
    """Read one range, one for each column that is named, or the name of a file of them."""
    if isinstance(file := text_or_file(flag, text), Path):
        return file
    if "=" not in text:
        return pair(flag, text)
    ranges = _by_column(flag, text, "age=18:90,income=0:inf")
    return {column: _open_range(flag, value) for column, value in ranges.items()}


def _by_column(flag: str, text: str, example: str) -> dict[str, str]:
    pairs = [part.rpartition("=") for part in names(flag, text)]
    if not all(column for column, _, _ in pairs):
        raise InputError(f"By column, {flag} takes a list such as {example}, not {text!r}.")
    return {column.strip(): value for column, _, value in pairs}


def _open_range(flag: str, text: str) -> OpenRange:
    if text.count(":") != 1:
        raise InputError(f"{flag} takes a column's range as 18:90 or 0:inf, not {text!r}.")
    lower, upper = (number(flag, end) if end.strip() else None for end in text.split(":"))
    return lower, upper
