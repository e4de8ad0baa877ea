"""Notice when a model withstands the attack that it is trained with, and little else."""

from jostle.results.notice import Notice

COLLAPSE = "catastrophic-overfitting"

# A one-step attack always leaves more than a stronger one, so only a wide gap is a sign.
_KEPT_SHARE = 1 / 3
_LEAST_GAP = 0.2
_LEAST_SAMPLES = 10


def diagnose(own: float, robust: float, peak: float, count: int) -> Notice | None:
    """A warning from accuracies on `count` samples, if they call for one.

    `own` is under the training attack, `robust` is under a stronger one, and `peak` is the highest
    `robust` so far.
    """
    if robust > _KEPT_SHARE * own or own - robust < max(_LEAST_GAP, _LEAST_SAMPLES / count):
        return None
    if robust < peak / 2 and (peak - robust) * count >= _LEAST_SAMPLES:
        return Notice(
            f"This is catastrophic overfitting: robust accuracy has fallen from {peak:.1%} to "
            f"{robust:.1%}, while {own:.1%} withstand the training attack. Keep the weights from "
            "before the fall, and train with a smaller step, more steps or fewer epochs.",
            COLLAPSE,
        )
    return Notice(
        f"{own:.1%} of the samples withstand the training attack, but only {robust:.1%} a stronger "
        "one. Either the training attack is too weak, or catastrophic overfitting came early. "
        "Train with more steps, or with another step size.",
        "weak-training-attack",
    )
