"""Match the data's labels to the model's outputs."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path

import torch

from jostle.data.columns import matching
from jostle.data.labels import Labels
from jostle.data.samples import Samples, read_classes
from jostle.data.source import Notices, left_out
from jostle.errors import InputError, require_within
from jostle.names import Names, listed, spelling

ClassNames = Sequence[str] | None

SYNSETS = tuple(files("jostle.data").joinpath("imagenet_synsets.txt").read_text("ascii").split())
"""The WordNet ids of ImageNet-1k's classes, in the sorted order that numbers them."""
_CURE = (
    "Pass --classes with a text file that has the name of each output on a line, in order. In "
    "Python, give the labels as an ordered pandas Categorical of all outputs' names."
)
_HEADERS = ("class classes class_name class_names label labels label_name name names category",)


def label(
    samples: Samples,
    labels: Labels,
    class_names: ClassNames = None,
    synsets: ClassNames = None,
    count_outputs: Callable[[], int | None] = lambda: None,
) -> None:
    """Give `samples` the output that each should win, and the name of each output where known."""
    numbers, names = read_classes("labels", labels.numbers, len(samples)), labels.names
    if numbers.min() < 0 or (names and numbers.max() >= len(names)):
        raise InputError(
            f"The labels run from {int(numbers.min())} to {int(numbers.max())}, which are not all "
            "classes. Number them from 0, and use a split whose labels are public."
        )
    samples.labels, samples.class_names = numbers, class_names or names
    if names and (found := _match(names, labels, class_names, synsets, count_outputs)):
        places, samples.class_names = found
        samples.labels = torch.tensor(places)[numbers]
        samples.notices = [*samples.notices, *_merged(names, places)]
    elif names and labels.ranked:
        samples.ranked = True
        require_every_class(samples, count_outputs())
        if samples.feature_names:  # for images, sorted order is ImageFolder's convention
            message = (
                f"The labels were numbered from 0 in sorted order: {listed(names)}. The model's "
                f"outputs may have another. {_CURE}"
            )
            samples.notices = [*samples.notices, ("label-order", message)]


def require_every_class(samples: Samples, outputs: int | None, reject: Sequence[int] = ()) -> None:
    """Refuse sorted names unless each output has one, apart from final outputs that reject."""
    names = samples.class_names or ()
    unnamed = set(range(len(names), outputs or 0)) - set(reject)
    if samples.ranked and outputs is not None and (unnamed or outputs < len(names)):
        raise InputError(
            f"The data has {len(names)} classes ({listed(names, 3)}) and the model has "
            f"{outputs}, so their order does not tell which is which. {_CURE}"
        )


def read_class_file(path: Path, outputs: int | None) -> tuple[Sequence[str], Notices]:
    """Read --classes. Skip a header, and warn if the names and `outputs` differ in number."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text: {error}. Check --classes.") from None
    names = [line.strip() for line in lines if line.strip()]
    if len(names) == 1:  # no model has one class, so these are no synonyms
        names = [name for part in re.split("[,;\t]", names[0]) if (name := part.strip(" []'\""))]
    if not names:
        raise InputError(f"{path} is empty. Write the name of each output on a line, in order.")
    require_within("classes", len(names), f"The number of classes in {path}")
    if outputs in (None, len(names) - 1) and matching(names[0].split(","), _HEADERS):
        header = f"{names[0]!r} in {path.name}"
        return names[1:], left_out("row", [header], "It was read as a header.")
    if outputs in (None, len(names)):
        return names, []
    message = (
        f"{path.name} names {len(names):,} classes, but the model has {outputs:,} outputs. Output "
        f"0 was taken to be {names[0]!r}, and so on. If that is wrong, so are the labels and the "
        "figure. Give the file one line for each output."
    )
    return names, [("class-count", message)]


def _match(
    names: Sequence[str],
    labels: Labels,
    class_names: ClassNames,
    synsets: ClassNames,
    count_outputs: Callable[[], int | None],
) -> tuple[Sequence[int | None], ClassNames] | None:
    """Find the output for each of `names`, and the outputs' names. None keeps the data's order."""
    for known in (synsets, class_names):
        if None not in (places := _places(names, known or ())):
            return places, class_names or known
    if labels.doubt:
        raise InputError(f"{labels.doubt} If it is a class, name the model's. {_CURE}")
    if labels.ranked and all(re.fullmatch(r"[0-9]{1,9}", name) for name in names):
        return [int(name) for name in names], class_names
    outputs = len(class_names) if class_names else count_outputs()
    could_be_imagenet = outputs in (None, 1000) and (not class_names or "tench" in class_names[0])
    if could_be_imagenet and not synsets:
        if None not in (places := _places(names, SYNSETS)):
            return places, class_names or SYNSETS
        if outputs is None and any(place is not None for place in places):
            raise _unknown(names, places)
    if class_names and (labels.ranked or outputs != len(names)):
        by_synset = any(re.fullmatch(r"n\d{8}", name) for name in names)
        raise _unknown(names, _places(names, synsets or SYNSETS if by_synset else class_names))
    return None


def _places(names: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """Find each name in `known`, whole or else as a synonym. None if it is not there just once."""
    whole, synonyms = Names("class", known), defaultdict(set)
    for place, entry in enumerate(known):
        for part in re.split(r",|(?<=^n\d{8})\s", entry):
            synonyms[spelling(part)].add(place)
    found = (whole.called(name) or synonyms[spelling(name)] for name in names)
    return [min(places) if len(places) == 1 else None for places in found]


def _unknown(names: Sequence[str], places: Sequence[int | None]) -> InputError:
    unknown = [name for name, place in zip(names, places, strict=True) if place is None] or names
    return InputError(
        f"{len(unknown)} of the data's {len(names)} classes match no single class of the model: "
        f"{listed(unknown, 5)}. Check that the model is made for this data. {_CURE}"
    )


def _merged(names: Sequence[str], places: Sequence[int | None]) -> Notices:
    first: dict[int | None, str] = {}
    for name, place in zip(names, places, strict=True):
        if spelling(other := first.setdefault(place, name)) != spelling(name):
            message = (
                f"The labels {other!r} and {name!r} both stand for the model's output {place}. If "
                "they are different classes, give each a line of its own in a file for --classes."
            )
            return [("merged-classes", message)]
    return []
