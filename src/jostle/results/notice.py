"""A warning in a result."""

import warnings
from typing import Any, Self

HARMFUL_SHARE = 0.01
"""A fault makes the figure unreliable when it could move it by more than one point."""


class Notice(str):
    """The warning's text, with a stable `code`.

    `unreliable` means that the cause was not cured, so the figure may be far too high.
    """

    code: str
    unreliable: bool

    def __new__(cls, message: str, code: str, unreliable: bool = False) -> Self:
        notice = super().__new__(cls, message)
        notice.code, notice.unreliable = code, unreliable
        return notice

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.message, self.code, self.unreliable

    @property
    def message(self) -> str:
        return str(self)

    def warn(self) -> None:
        """Issue a Python warning, for a call that returns no result to hold this one."""
        warnings.warn(f"jostle ({self.code}): {self}", stacklevel=2)

    def to_dict(self) -> dict[str, Any]:
        return {"code": self.code, "message": self.message, "unreliable": self.unreliable}
