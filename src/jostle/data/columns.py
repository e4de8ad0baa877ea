"""Tell the inputs from the labels by their names, in an archive, a table or a dict."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jostle.errors import InputError

Names = Sequence[str]
"""Groups of space-separated names. An earlier group wins; a tie within one is refused."""

INPUT_NAMES: Names = (
    "pixel_values",
    "inputs_embeds input_values input_features",
    "x_test test_x test_images images_test test_data",
    "x images image imgs img inputs input data features",
    "arr_0",
)
LABEL_NAMES: Names = (
    "y_test test_y test_labels labels_test",
    "y label labels target targets fine_label fine_labels",
    "label_id class_id class_index class_idx label_index",
    "class classes cls category class_name label_name synset wnid",
    "arr_1",
)
FILE_NAMES: Names = (
    "path file_path image_path img_path",
    "file file_name image_file",
    "image img image_name",
    "name id image_id",
)
_LABEL_WORD = re.compile(r"(?i:(?<![a-z])(label|target|truth)s?(?![a-z]))|(Label|Target)s?\b")


def matching(columns: Iterable[str], names: Names) -> list[str]:
    for group in names:
        wanted = {plain(name) for name in group.split()}
        if found := [column for column in columns if plain(column) in wanted]:
            return found
    return []


def find_column(columns: Sequence[str], names: Names, what: str, where: object) -> str:
    found = matching(columns, names)
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{where} has {' and '.join(map(repr, found))} for the {what}. Keep one.")
    usual = {"inputs": "'x' or 'image'", "labels": "'y' or 'label'", "files": "'file'"}[what]
    raise InputError(
        f"{where} has {', '.join(map(repr, columns[:12])) or 'nothing'}, and none is a known name "
        f"for the {what}. Call them {usual}."
    )


@dataclass(frozen=True)
class Choice:
    """What the user has said about a file's columns."""

    label_column: str | None = None
    ignore_columns: Sequence[str] = ()

    def kept(self, columns: Sequence[str], where: object) -> list[str]:
        ignored = {_called(name, columns, where) for name in self.ignore_columns}
        return [column for column in columns if column not in ignored]

    def candidates(self, columns: Sequence[str]) -> list[str]:
        """All that could hold the labels."""
        if self.label_column:
            return _like(self.label_column, columns)
        return matching(columns, [" ".join(LABEL_NAMES)])

    def rivals(self, label: str, columns: Sequence[str]) -> list[str]:
        """The other columns whose names suggest labels, if `label` is only a guess."""
        usual = self.candidates(columns)
        others = [] if self.label_column else [name for name in columns if name != label]
        return [name for name in others if name in usual or _LABEL_WORD.search(name)]

    def label(self, columns: Sequence[str], where: object) -> str:
        if self.label_column:
            return _called(self.label_column, columns, where)
        try:
            return find_column(columns, LABEL_NAMES, "labels", where)
        except InputError as error:
            raise InputError(f"{error} Or name one with --label-column.") from None

    def doubts(self, label: str, columns: Sequence[str]) -> Sequence[tuple[str, str]]:
        """For images, whose lists often hold a class's number beside its name."""
        if not (rivals := self.rivals(label, columns)):
            return []
        message = (
            f"The labels were read from the column {label!r}, and not from {listed(rivals)}. "
            "Choose one with --label-column."
        )
        return [("label-column", message)]


def _like(name: str, columns: Sequence[str]) -> list[str]:
    return [name] if name in columns else [one for one in columns if plain(one) == plain(name)]


def _called(name: str, columns: Sequence[str], where: object) -> str:
    if len(found := _like(name, columns)) != 1:
        raise InputError(f"{where} has no column {name!r}. Choose from {listed(columns, 40)}.")
    return found[0]


def listed(names: Sequence[object], most: int = 8) -> str:
    """Quoted, so that a name stays text wherever the message is shown."""
    return ", ".join(repr(str(name)) for name in names[:most]) + ", …" * (len(names) > most)


def composed(name: str) -> str:
    """With each accent as a keyboard types it, where macOS stores two characters."""
    return unicodedata.normalize("NFC", name)


def plain(name: object) -> str:
    """Without letter case, spaces, hyphens and underscores, and with accents in one form."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", str(name))).casefold()
