"""Read the text of a flag. If a reader raises a `ValueError`, the user is shown its docstring."""

from pathlib import Path

Range = tuple[float, float]
OpenRange = tuple[float | None, float | None]

_SECONDS = {"s": 1, "m": 60, "h": 3600}


def flag_name(parameter: str) -> str:
    return f"--{parameter.replace('_', '-')}"


def as_text(value: object) -> str:
    """Write a value as a user would type it."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def names_or_all(text: str) -> list[str] | bool:
    return text == "all" or names(text)


def text_or_file(text: str) -> str | Path:
    return Path(text).expanduser() if text.lower().endswith(".npy") else text


def number(text: str) -> float:
    """Give a number such as 0.5 or 8/255."""
    numerator, slash, denominator = text.partition("/")
    return float(numerator) / (float(denominator) if slash else 1)


def numbers(text: str) -> list[float]:
    """Give numbers with commas between them, such as 0.5,8/255."""
    return [number(part) for part in text.split(",")]


def counts(text: str) -> list[int]:
    """Give whole numbers such as 7 or 5,10."""
    return sorted({int(part) for part in text.split(",")})


def pair(text: str) -> Range:
    """Give two numbers, such as 0,1."""
    lower, upper = numbers(text)
    return lower, upper


def share(text: str) -> float:
    """Give a fraction such as 0.45, or a percentage such as 45%."""
    value = number(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    if not 0 <= value <= 1:
        raise ValueError
    return round(value, 12)  # 57% must equal 57/100


def seconds(text: str) -> float:
    """Give a duration such as 90s, 10m or 2h."""
    unit = _SECONDS.get(text.strip().lower()[-1:])
    return float(text.strip()[:-1]) * unit if unit else float(text)


def sides(text: str) -> tuple[int, int]:
    """Give a size such as 5 or 3x8."""
    height, cross, width = text.lower().replace("×", "x").replace(",", "x").partition("x")
    return int(height), int(width if cross else height)


def radius(text: str) -> float | dict[str, float]:
    """Give a number such as 0.5 or 8/255, or one for each column, such as age=2,income=5000."""
    if "=" not in text:
        return number(text)
    return {column: number(value) for column, value in _by_column(text).items()}


def bounds(text: str) -> Range | dict[str, OpenRange] | Path:
    """Give two numbers such as 0,1, ranges such as age=18:90,income=0:inf, or an .npy file."""
    if isinstance(file := text_or_file(text), Path):
        return file
    if "=" not in text:
        return pair(text)
    return {column: _open_range(value) for column, value in _by_column(text).items()}


def _by_column(text: str) -> dict[str, str]:
    pairs = (part.rsplit("=", 1) for part in names(text))
    return {column.strip(): value for column, value in pairs}


def _open_range(text: str) -> OpenRange:
    lower, upper = (number(end) if end.strip() else None for end in text.split(":"))
    return lower, upper
