"""Match the data's labels to the model's outputs."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from jostle.data.columns import composed, listed, plain
from jostle.data.imagenet import SYNSETS
from jostle.data.samples import read_classes
from jostle.data.source import Labels
from jostle.errors import InputError, require_within

Names = Sequence[str] | None

_CURE = "Pass --classes with a text file that has the name of each output on a line, in order."


def match_labels(
    labels: Labels,
    count: int,
    class_names: Names,
    synsets: Names,
    count_outputs: Callable[[], int | None],
) -> tuple[Tensor, Names]:
    """The output that each sample should win, and the name of each output where known."""
    numbers = read_classes("labels", labels.numbers, count)
    names = labels.names
    if numbers.min() < 0 or (names and numbers.max() >= len(names)):
        raise InputError(
            f"The labels run from {int(numbers.min())} to {int(numbers.max())}, which are not all "
            "classes. Number them from 0, and use a split whose labels are public."
        )
    if not names:
        return numbers, class_names
    for known in (synsets, class_names):
        places = _places(names, known or ())
        if None not in places:
            return torch.tensor(places)[numbers], class_names or known
    if labels.doubt:
        raise InputError(f"{labels.doubt} If it is a class, name the model's with --classes.")
    if not labels.numbered and all(re.fullmatch(r"[0-9]{1,9}", name) for name in names):
        return torch.tensor([int(name) for name in names])[numbers], class_names
    outputs = len(class_names) if class_names else count_outputs()
    if not synsets and _could_be_imagenet(class_names, outputs):
        places = _places(names, SYNSETS)
        if None not in places:
            return torch.tensor(places)[numbers], class_names or SYNSETS
        if outputs is None and any(place is not None for place in places):
            raise _unknown(names, places)
    if class_names and not (labels.numbered and outputs == len(names)):
        by_synset = any(re.fullmatch(r"n\d{8}", name) for name in names)
        raise _unknown(names, _places(names, synsets or SYNSETS if by_synset else class_names))
    if not labels.numbered and outputs not in (None, len(names)):
        raise InputError(
            f"The data has {len(names)} classes ({listed(names, 3)}) and the model has "
            f"{outputs}, so their order does not tell which is which. {_CURE}"
        )
    return numbers, class_names or names


def read_class_file(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text: {error}. Check --classes.") from None
    names = [line.strip() for line in lines if line.strip()]
    if not names:
        raise InputError(f"{path} is empty. Write the name of each output on a line, in order.")
    require_within("classes", len(names), f"The number of classes in {path}")
    return names


def _could_be_imagenet(class_names: Names, outputs: int | None) -> bool:
    return outputs in (None, len(SYNSETS)) and (not class_names or "tench" in class_names[0])


def _places(names: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """Where each name is in `known`, whole or else as one of its synonyms, if only once."""
    exact, whole, synonym = defaultdict(set), defaultdict(set), defaultdict(set)
    for place, entry in enumerate(known):
        exact[composed(entry)].add(place)
        whole[plain(entry)].add(place)
        for part in re.split(r",|(?<=^n\d{8})\s", entry):
            synonym[plain(part)].add(place)
    found = (exact[composed(name)] or whole[plain(name)] or synonym[plain(name)] for name in names)
    return [min(places) if len(places) == 1 else None for places in found]


def _unknown(names: Sequence[str], places: Sequence[int | None]) -> InputError:
    unknown = [name for name, place in zip(names, places, strict=True) if place is None] or names
    return InputError(
        f"{len(unknown)} of the data's {len(names)} classes match no single class of the model: "
        f"{listed(unknown, 5)}. Check that the model is made for this data. {_CURE}"
    )
