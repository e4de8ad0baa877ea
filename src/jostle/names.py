"""The one place where a column or a class is found by its name or by its position."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral

from jostle.errors import InputError

NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]\d+)?")
THREE_DECIMALS = re.compile(r"[.,]\d{3}$")


class Names:
    """The columns of a table, or the classes of a model. Each look-up takes constant time.

    Args:
        kind: "column" or "class", for messages.
        names: In their order, if they have any.
        count: How many there are, if that is known.
    """

    def __init__(self, kind: str, names: Sequence[str] | None, count: int | None = None) -> None:
        self._kind, self._names, self._count = kind, names or (), count

    def position(self, argument: str, given: object) -> int:
        """As `find`, with an error that blames `argument` if there is no such one."""
        if (found := self.find(given)) is not None:
            return found
        known = f"It has {listed(self._names, 12)}" if self._names else "It has no names for them"
        positions = f", and positions run from 0 to {self._count - 1}" if self._count else ""
        raise InputError(
            f"{argument} names the {self._kind} {given!r}, which the data does not have, or has "
            f"twice. {known}{positions}."
        )

    def find(self, given: object) -> int | None:
        """Take `given` as a name, or else as a position from 0.

        A number is no position where the name in that position is a number too.
        """
        given = getattr(given, "item", lambda: given)()
        if isinstance(given, bool) or not isinstance(given, str | Integral):
            return None
        text = str(given)
        if places := self.called(text):
            return places[0] if len(places) == 1 else None
        if not text.strip().isdecimal() or int(text) >= (self._count or int(text) + 1):
            return None
        taken = int(text) < len(self._names) and self._names[int(text)].strip().isdecimal()
        return None if taken else int(text)

    def called(self, name: str) -> list[int]:
        """List the positions that have exactly this name, or else another spelling of it."""
        return self._places[composed(name), True] or self._places[spelling(name), False]

    @cached_property
    def _places(self) -> dict[tuple[str, bool], list[int]]:
        """The positions for each name, and whether it is exact."""
        places = defaultdict(list)
        for place, name in enumerate(self._names):
            places[composed(name), True].append(place)
            places[spelling(name), False].append(place)
        return places


def listed(names: Sequence[object], most: int = 8) -> str:
    """Quote the first few, so that a name stays text wherever the message is shown."""
    return ", ".join(repr(str(name)) for name in names[:most]) + ", …" * (len(names) > most)


def composed(name: str) -> str:
    """Write each accent as a keyboard types it, where macOS stores two characters."""
    return unicodedata.normalize("NFC", name)


def plain(name: object) -> str:
    """Drop letter case, spaces, hyphens and underscores, and write accents in one form."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", str(name))).casefold()


def normalized(text: str, fixed_point: bool = False) -> str:
    """Spell a whole number in one way. With `fixed_point`, 1.000 is one and not a thousand."""
    text = unicodedata.normalize("NFKC", text).strip().replace("−", "-")
    if text.isdecimal() or not NUMBER.fullmatch(text):
        return text
    number = float(text.replace(",", "."))
    is_clear = fixed_point or not THREE_DECIMALS.search(text)
    return str(int(number)) if number.is_integer() and is_clear else text


def spelling(name: str) -> str:
    """As `plain` for words. In numbers, −1 stays apart from 1, and +1 is the same as 1."""
    return plain(name) if any(map(str.isalpha, name)) else normalized(name)
