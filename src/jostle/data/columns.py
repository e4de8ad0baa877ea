"""Tell the inputs from the labels by their names, in an archive, a table or a dict."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jostle.errors import InputError
from jostle.names import Names, listed, plain

NameGroups = Sequence[str]
"""Groups of space-separated names. An earlier group wins; a tie within one is refused."""

INPUT_NAMES: NameGroups = (
    "pixel_values",
    "inputs_embeds input_values input_features",
    "x_test test_x test_images images_test test_data",
    "x images image imgs img inputs input data features",
    "arr_0",
)
LABEL_NAMES: NameGroups = (
    "y_test test_y test_labels labels_test",
    "y label labels target targets fine_label fine_labels",
    "label_id class_id class_index class_idx label_index",
    "class classes cls category class_name label_name synset wnid",
    "arr_1",
)
ANY_LABEL_NAME: NameGroups = (" ".join(LABEL_NAMES),)
FILE_NAMES: NameGroups = (
    "path file_path image_path img_path",
    "file file_name image_file",
    "image img image_name",
    "name id image_id",
)
_LABEL_WORD = re.compile(r"(?i:(?<![a-z])(label|target|truth)s?(?![a-z]))|(Label|Target)s?\b")


def matching(columns: Iterable[str], names: NameGroups) -> list[str]:
    """Find the columns that have a name from the first group that fits any."""
    for group in names:
        wanted = {plain(name) for name in group.split()}
        if found := [column for column in columns if plain(column) in wanted]:
            return found
    return []


def find_column(columns: Sequence[str], names: NameGroups, what: str, where: object) -> str:
    found = matching(columns, names)
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{where} has {' and '.join(map(repr, found))} for the {what}. Keep one.")
    usual = {"inputs": "'x' or 'image'", "labels": "'y' or 'label'"}[what]
    raise InputError(
        f"{where} has {listed(columns, 12) or 'nothing'}, and none is a known name "
        f"for the {what}. Call them {usual}."
    )


@dataclass(frozen=True)
class Choice:
    """The columns that the user has given to --label-column and --ignore-column."""

    label_column: str | None = None
    ignore_columns: Sequence[str] = ()

    def kept(self, columns: Sequence[str]) -> list[int]:
        """List the positions of the columns that are not ignored."""
        names, given = Names("column", columns, len(columns)), set(self.ignore_columns)
        ignored = {names.position("--ignore-column", one) for one in given.difference(columns)}
        return [n for n, name in enumerate(columns) if n not in ignored and name not in given]

    def label(self, columns: Sequence[str], among: Sequence[int], where: object) -> int:
        """Find the column that the user has named, or else one with a usual name for labels."""
        if self.label_column:
            names = Names("column", columns, len(columns))
            return names.position("--label-column", self.label_column)
        try:
            return columns.index(
                find_column([columns[n] for n in among], LABEL_NAMES, "labels", where)
            )
        except InputError as error:
            raise InputError(
                f"{error} Or give --label-column a name, or a position counted from 0."
            ) from None

    def alternatives(self, label: str, columns: Sequence[str]) -> list[str]:
        """List the other columns whose names suggest labels, if `label` is only a guess."""
        others = [] if self.label_column else [name for name in columns if name != label]
        usual = set(matching(others, ANY_LABEL_NAME))
        return [name for name in others if name in usual or _LABEL_WORD.search(name)]

    def doubts(self, label: str, columns: Sequence[str]) -> Sequence[tuple[str, str]]:
        """Warn of alternatives. Lists of images often hold a class's number beside its name."""
        if not (others := self.alternatives(label, columns)):
            return []
        message = (
            f"The labels were read from the column {label!r}, and not from {listed(others)}. "
            "Choose one with --label-column."
        )
        return [("label-column", message)]
