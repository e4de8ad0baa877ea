"""Match the data's labels to the model's outputs."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from jostle.data.columns import matching
from jostle.data.imagenet import SYNSETS
from jostle.data.label_text import normalized
from jostle.data.samples import Samples, read_classes
from jostle.data.source import Labels, Notices, left_out
from jostle.errors import InputError, require_within
from jostle.names import composed, listed, plain

ClassNames = Sequence[str] | None

_CURE = "Pass --classes with a text file that has the name of each output on a line, in order."
_IN_PYTHON = "In Python, give the labels as an ordered pandas Categorical of all outputs' names."
_HEADERS = ("class classes class_name class_names label labels label_name name names category",)


def label(
    samples: Samples,
    labels: Labels,
    class_names: ClassNames = None,
    synsets: ClassNames = None,
    count_outputs: Callable[[], int | None] = lambda: None,
) -> None:
    """Give `samples` the output that each should win, and the name of each output where known."""
    numbers = read_classes("labels", labels.numbers, len(samples))
    names = labels.names
    if numbers.min() < 0 or (names and numbers.max() >= len(names)):
        raise InputError(
            f"The labels run from {int(numbers.min())} to {int(numbers.max())}, which are not all "
            "classes. Number them from 0, and use a split whose labels are public."
        )
    samples.labels, samples.class_names = numbers, class_names or names
    samples.label_column = labels.column
    if not names:
        return
    if found := _match(names, labels, class_names, synsets, count_outputs):
        places, samples.class_names = found
        samples.labels = torch.tensor(places)[numbers]
        samples.notices = [*samples.notices, *_merged(names, places)]
    elif not labels.numbered:
        samples.ranked = True
        require_every_class(samples, count_outputs())
        # For images, sorted order is ImageFolder's convention.
        if samples.feature_names or labels.disputed:
            samples.notices = [*samples.notices, _in_sorted_order(names)]


def require_every_class(samples: Samples, outputs: int | None, reject: Sequence[int] = ()) -> None:
    """Refuse sorted names unless each output has one, apart from final outputs that reject."""
    names = samples.class_names or ()
    unnamed = set(range(len(names), outputs or 0)) - set(reject)
    if samples.ranked and outputs is not None and (unnamed or outputs < len(names)):
        raise InputError(
            f"The data has {len(names)} classes ({listed(names, 3)}) and the model has "
            f"{outputs}, so their order does not tell which is which. {_CURE} {_IN_PYTHON}"
        )


def _in_sorted_order(names: Sequence[str]) -> tuple[str, str]:
    return (
        "label-order",
        f"The labels were numbered from 0 in sorted order: {listed(names)}. If the model's outputs "
        f"differ, list their names in a file for --classes. {_IN_PYTHON}",
    )


def _match(
    names: Sequence[str],
    labels: Labels,
    class_names: ClassNames,
    synsets: ClassNames,
    count_outputs: Callable[[], int | None],
) -> tuple[Sequence[int | None], ClassNames] | None:
    """Find the output for each of `names`, and the outputs' names. None if nothing matches."""
    for known in (synsets, class_names):
        places = _places(names, known or ())
        if None not in places:
            return places, class_names or known
    if labels.doubt:
        raise InputError(
            f"{labels.doubt} If it is a class, name the model's with --classes. {_IN_PYTHON}"
        )
    if not labels.numbered and all(re.fullmatch(r"[0-9]{1,9}", name) for name in names):
        return [int(name) for name in names], class_names
    outputs = len(class_names) if class_names else count_outputs()
    if not synsets and _could_be_imagenet(class_names, outputs):
        places = _places(names, SYNSETS)
        if None not in places:
            return places, class_names or SYNSETS
        if outputs is None and any(place is not None for place in places):
            raise _unknown(names, places)
    if class_names and not (labels.numbered and outputs == len(names)):
        by_synset = any(re.fullmatch(r"n\d{8}", name) for name in names)
        raise _unknown(names, _places(names, synsets or SYNSETS if by_synset else class_names))
    return None


def _merged(names: Sequence[str], places: Sequence[int | None]) -> Notices:
    first: dict[int | None, str] = {}
    for name, place in zip(names, places, strict=True):
        if _spelling(other := first.setdefault(place, name)) != _spelling(name):
            message = (
                f"The labels {other!r} and {name!r} both stand for the model's output {place}. If "
                "they are different classes, give each a line of its own in a file for --classes."
            )
            return [("merged-classes", message)]
    return []


def read_class_file(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text: {error}. Check --classes.") from None
    names = [line.strip() for line in lines if line.strip()]
    if not names:
        raise InputError(f"{path} is empty. Write the name of each output on a line, in order.")
    if len(names) == 1:  # no model has one class, so these are no synonyms
        names = [name for part in re.split("[,;\t]", names[0]) if (name := part.strip(" []'\""))]
    require_within("classes", len(names), f"The number of classes in {path}")
    return names


def fit_class_file(
    names: Sequence[str], outputs: int | None, path: Path
) -> tuple[Sequence[str], Notices]:
    """Skip a header, which would shift every name, and warn of any other difference in number."""
    if outputs in (None, len(names) - 1) and matching(names[0].split(","), _HEADERS):
        return names[1:], left_out("row", [f"{names[0]!r} in {path}"], "It was read as a header.")
    if outputs in (None, len(names)):
        return names, []
    message = (
        f"{path} names {len(names):,} classes, but the model has {outputs:,} outputs. Output 0 was "
        f"taken to be {names[0]!r}, and so on. If that is wrong, so are the labels and the figure. "
        "Give the file one line for each output."
    )
    return names, [("class-count", message)]


def _could_be_imagenet(class_names: ClassNames, outputs: int | None) -> bool:
    return outputs in (None, len(SYNSETS)) and (not class_names or "tench" in class_names[0])


def _places(names: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """Find each name in `known`, whole or else as a synonym. None if it is not there just once."""
    exact, whole, synonym = defaultdict(set), defaultdict(set), defaultdict(set)
    for place, entry in enumerate(known):
        exact[composed(entry)].add(place)
        whole[_spelling(entry)].add(place)
        for part in re.split(r",|(?<=^n\d{8})\s", entry):
            synonym[_spelling(part)].add(place)
    found = (exact[composed(n)] or whole[_spelling(n)] or synonym[_spelling(n)] for n in names)
    return [min(places) if len(places) == 1 else None for places in found]


def _spelling(name: str) -> str:
    """Ignore case and hyphens in words, but keep −1 apart from 1, and +1 the same as 1."""
    return plain(name) if any(map(str.isalpha, name)) else normalized(name)


def _unknown(names: Sequence[str], places: Sequence[int | None]) -> InputError:
    unknown = [name for name, place in zip(names, places, strict=True) if place is None] or names
    return InputError(
        f"{len(unknown)} of the data's {len(names)} classes match no single class of the model: "
        f"{listed(unknown, 5)}. Check that the model is made for this data. {_CURE}"
    )
