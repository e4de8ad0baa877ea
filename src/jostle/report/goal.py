"""How the reports word what the attacker wants. A new kind of goal is worded here alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class GoalWords:
    """The words for one goal, beside the result's own `question`.

    Attributes:
        success: Completes "to make the model".
        column: Heads a narrow column of the figure.
        detail: What tells apart two goals that have the same question.
        already: Explains the verdict "misclassified".
        plain: Whether the figure is the usual robust accuracy, which needs no explanation.
    """

    success: str
    column: str
    detail: str = ""
    already: str = "without any attack"
    plain: bool = False


def goal_words(settings: Mapping[str, Any]) -> GoalWords:
    if criterion := settings.get("criterion"):
        return GoalWords(criterion["success"], "robust", criterion["success"])
    targets, rejecting = settings.get("targets"), named(settings, *settings.get("reject", ()))
    detail = rejecting and f"reject class {rejecting}"
    if targets is not None:
        one = isinstance(targets, int)
        target = f"class {named(settings, targets)}" if one else "each sample's own target"
        already = "at the target without any attack"
        return GoalWords(f"predict {target}", "off target", detail, already)
    if rejecting:
        return GoalWords(
            f"predict a wrong class other than {detail}", "correct or rejected", detail
        )
    return GoalWords("predict a wrong class", "robust", plain=True)


def named(settings: Mapping[str, Any], *classes: int) -> str:
    """Target or reject classes by their names, or by number if the data has no names."""
    names = settings.get("named_classes", {})
    return " or ".join(str(names.get(str(number), number)) for number in classes)
