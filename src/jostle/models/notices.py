"""What the inspection of a model has to tell its owner."""

from collections.abc import Iterator

from jostle.models.classifier import Traits
from jostle.results.notice import Notice


def about_state(traits: Traits) -> Iterator[Notice]:
    """Faults that every use of the model suffers from."""
    if traits.stateful:
        yield Notice(
            "The model changes its own weights or buffers as it runs, as quantisation observers "
            "and test-time adaptation do. Every pass began from the state that it was given in, "
            "so the result is for that state. Turn off the observers or the adaptation if it is "
            "not meant.",
            "stateful-model",
        )
    if traits.batch_dependent:
        yield Notice(
            "The output for one input depends on the others in its batch, so the verdicts depend "
            "on the batch too. Look for batch norm without running statistics or dynamic "
            "quantisation, or use a batch size of 1.",
            "batch-dependent",
            unreliable=True,
        )


def why_no_gradient(traits: Traits) -> str:
    """The likeliest cause of gradients that were zero, and its cure."""
    if traits.backward_error:
        return f"The model's backward pass fails: {traits.backward_error}"
    if traits.gradient == "missing":
        return "The model's output is detached from its input, as by detach or no_grad."
    if traits.gradient == "zero":
        return "The model has a step without a slope, such as rounding."
    if traits.squash or traits.output == "probabilities":
        return "The model's output saturates. Return the logits."
    return "The loss may have saturated, as cross-entropy does on large logits. TMIFPE() does not."
