"""Labels that are written as text: class names, class numbers, and the slips among them."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace

from jostle.data.source import Labels
from jostle.errors import InputError, require_within

_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]\d+)?")
_GAPS = {"n/a", "#n/a", "na", "<na>", "nan", "null", "-", "?"}
_SPREADSHEET_ERROR = re.compile(r"#[\w/ ¡¿]+[!?]|#{2,}|#NV|Err:\d+")
_THREE_DECIMALS = re.compile(r"[.,]\d{3}$")
_AS_INDEX = "Write a class's name, or its index as a whole number from 0."


def read_labels(texts: Sequence[str], place: Callable[[int], str]) -> Labels:
    """`place` says where a row stands, as in "Line 3 of labels.csv"."""
    distinct = dict.fromkeys(texts)
    fixed_point = all(_THREE_DECIMALS.search(text) for text in distinct)
    names = {text: _normalized(text, fixed_point) for text in distinct}
    require_within("classes", len(names), "The number of different labels")
    for text, name in names.items():
        if not name:
            raise InputError(f"{place(texts.index(text))} has no label. Add one or remove it.")
        if name[0] in "-−" and name[1:2].isdecimal() and _NUMBER.fullmatch(name[1:]):
            raise InputError(f"{place(texts.index(text))} has the label {text!r}. {_AS_INDEX}")
    labels = [names[text] for text in texts]
    found = Labels.from_text(labels)
    if stray := _stray(list(dict.fromkeys(names.values()))):
        name, complaint = stray
        return replace(found, doubt=f"{place(labels.index(name))} has {complaint}")
    return found


def read_categories(
    texts: Sequence[str], categories: Sequence[str], ordered: bool, place: Callable[[int], str]
) -> Labels:
    """A pandas Categorical. Sorted categories may be pandas's own doing, and state no order."""
    if ordered or list(categories) != sorted(categories):
        numbers = {name: number for number, name in enumerate(categories)}
        return Labels([numbers[text] for text in texts], categories)
    count = len(texts)
    found = read_labels([*texts, *categories], lambda n: place(n) if n < count else "A category")
    return replace(found, numbers=found.numbers[:count])


def _normalized(text: str, fixed_point: bool) -> str:
    text = unicodedata.normalize("NFKC", text).strip()
    if text.isdecimal() or not _NUMBER.fullmatch(text):
        return text
    # A column of floats is written as 3.0 or 3e+00, but 1.000 among other forms may be a thousand.
    number = float(text.replace(",", "."))
    is_clear = fixed_point or not _THREE_DECIMALS.search(text)
    is_index = number >= 0 and number.is_integer() and is_clear
    return str(int(number)) if is_index else text


def _stray(names: Sequence[str]) -> tuple[str, str] | None:
    """A stray "n/a", "1O" or "Cat" would become a class, and shift the numbers of the others."""
    mostly_numbers = 2 * sum(name.isdecimal() for name in names) >= len(names)
    spellings: dict[str, str] = {}
    for name in names:
        if name.lower() in _GAPS or _SPREADSHEET_ERROR.fullmatch(name):
            return name, f"{name!r} for a label. Label or remove it."
        if not name.isdecimal() and _NUMBER.fullmatch(name):
            return name, f"the label {name!r}. {_AS_INDEX}"
        if not name.isdecimal() and mostly_numbers:
            return name, f"the label {name!r} among numbers. Correct it."
        first = spellings.setdefault(name.casefold().rstrip(".\0"), name)
        if len(name) > 1 and first != name:
            return name, f"{name!r}, and an earlier one {first!r}. Spell each class in one way."
    return None
