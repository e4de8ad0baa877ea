"""Read labels as classes: their names or numbers, and the typing errors among them."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from jostle.data.source import LabelColumn, Labels
from jostle.errors import InputError, require_within

_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]\d+)?")
_GAPS = {"n/a", "#n/a", "na", "<na>", "nan", "null", "-", "?"}
_SPREADSHEET_ERROR = re.compile(r"#[\w/ ¡¿]+[!?]|#{2,}|#NV|Err:\d+")
_THREE_DECIMALS = re.compile(r"[.,]\d{3}$")
_AS_INDEX = "Write a class's name, or its index as a whole number from 0."


def as_classes(column: LabelColumn, sort_categories: bool) -> Labels:
    """Read a file's labels as classes. `sort_categories` sets aside a Categorical's own order."""
    values, place = column.values, column.place
    if isinstance(values, np.ndarray):
        values = values.ravel() if values.size == len(values) else values
    elif None in values:
        raise InputError(f"{place(values.index(None))} has no label. Give one in every row.")
    # A negative number is no index, but it can be a class's name.
    is_signed = isinstance(values[0], Real) and not column.class_names and np.min(values) < 0
    if not isinstance(values[0], str) and not is_signed:
        return Labels(values, column.class_names, column=column.name)
    texts = list(map(str, values))
    if column.categories and not sort_categories:
        labels = read_categories(texts, list(map(str, column.categories)), column.ordered, place)
    else:
        labels = replace(read_labels(texts, place), disputed=bool(column.categories))
    return replace(labels, column=column.name)


def read_labels(texts: Sequence[str], place: Callable[[int], str]) -> Labels:
    """Number the labels in sorted order. `place` says where a row stands, for messages."""
    distinct = dict.fromkeys(texts)
    fixed_point = all(_THREE_DECIMALS.search(text) for text in distinct)
    names = {text: normalized(text, fixed_point) for text in distinct}
    require_within("classes", len(names), "The number of different labels")
    for text, name in names.items():
        if not name:
            raise InputError(f"{place(texts.index(text))} has no label. Add one or remove it.")
    labels = [names[text] for text in texts]
    found = Labels.from_text(labels)
    if suspect := _find_typo(list(dict.fromkeys(names.values()))):
        name, complaint = suspect
        return replace(found, doubt=f"{place(labels.index(name))} has {complaint}")
    return found


def read_categories(
    texts: Sequence[str], categories: Sequence[str], ordered: bool, place: Callable[[int], str]
) -> Labels:
    """Read a pandas Categorical. pandas sorts categories by default, so that states no order."""
    if ordered or list(categories) != sorted(categories):
        numbers = {name: number for number, name in enumerate(categories)}
        return Labels([numbers[text] for text in texts], categories)
    count = len(texts)
    found = read_labels([*texts, *categories], lambda n: place(n) if n < count else "A category")
    return replace(found, numbers=found.numbers[:count])


def normalized(text: str, fixed_point: bool = False) -> str:
    """Spell a whole number in one way. With `fixed_point`, 1.000 is one and not a thousand."""
    text = unicodedata.normalize("NFKC", text).strip().replace("−", "-")
    if text.isdecimal() or not _NUMBER.fullmatch(text):
        return text
    number = float(text.replace(",", "."))
    is_clear = fixed_point or not _THREE_DECIMALS.search(text)
    return str(int(number)) if number.is_integer() and is_clear else text


def _find_typo(names: Sequence[str]) -> tuple[str, str] | None:
    """Find an "n/a", "1O" or "Cat", which would become a class and shift the others' numbers."""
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
