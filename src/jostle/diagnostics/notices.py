"""The text of every warning: what was seen, what jostle did, and what the user can do."""

from jostle.results.notice import Notice

_GIVE_SURROGATE = "Give a differentiable copy of the model as surrogate, to supply the gradients."
_SEARCH_HARDER = "Run again with effort 'thorough', or with an audit."

_CURES = {
    "rounding": "jostle took the gradient of rounding as that of the identity.",
    "skip": "jostle took gradients straight through the model's first steps.",
    "given": "jostle took the gradients of the surrogate.",
}


def training_mode() -> Notice:
    return Notice(
        "The model, or part of it, was in training mode. It was evaluated in eval mode and handed "
        "back as it was. Call model.eval() before you check the examples yourself.",
        "training-mode",
    )


def plain_path(shortcut: str, reason: str) -> Notice:
    return Notice(
        f"The search did without the option {shortcut} ({reason}). That costs time at most: leave "
        "the option out for this model to save its trial.",
        "plain-path",
    )


def batch_dependent() -> Notice:
    return Notice(
        "The output for one input depends on the others in its batch, even in eval mode, so the "
        "verdicts depend on the batch too. Look for batch norm without running statistics, or "
        "evaluate with a batch size of 1.",
        "batch-dependent",
        unreliable=True,
    )


def random_outputs(draws: int, votes: int) -> Notice:
    return Notice(
        f"The model's output is random. Gradients were averaged over {draws} draws, and an input "
        f"counts as misclassified when it is in most of {votes} fresh draws. Noise hides progress "
        "from the search, so the figure may be too high: evaluate the model without its noise too.",
        "random-outputs",
        unreliable=True,
    )


def probabilities(unsquashed: bool) -> Notice:
    cure = "the logits before the softmax or sigmoid" if unsquashed else "their logarithm"
    return Notice(
        f"The model returns probabilities, not logits. The search used {cure}, and so do the "
        "margins of survivors. Return logits to be safe.",
        "probabilities",
    )


def log_probabilities() -> Notice:
    return Notice(
        "The model returns log-probabilities, not logits. Their margins are the same, so this "
        "does no harm.",
        "log-probabilities",
    )


def squashed(name: str) -> Notice:
    return Notice(
        f"The model ends in {name}, which saturates. The search used the values before it, and so "
        "do the margins of survivors. Return those logits to be safe.",
        "saturating-output",
    )


def single_output_in_unit_range() -> Notice:
    return Notice(
        "The model's single output lies between 0 and 1 for every input. It was read as a logit, "
        "with the threshold at 0. If it is a probability, return the logit instead.",
        "probabilities",
        unreliable=True,
    )


def ties(count: int, total: int, many: bool) -> Notice:
    return Notice(
        f"The two highest outputs tie for {count} of {total} clean inputs, as when they saturate "
        "or have too little precision. The lower class index wins a tie. Return unsaturated logits "
        "in float32.",
        "ties",
        unreliable=many,
    )


def hidden_logits() -> Notice:
    return Notice(
        "The model's lowest outputs are cut to one value, as by a top-k mask or a final ReLU, so "
        "the search cannot see those classes come closer. Return all the logits as they are.",
        "hidden-logits",
        unreliable=True,
    )


def near_chance(accuracy: float, classes: int) -> Notice:
    return Notice(
        f"Clean accuracy is {accuracy:.1%}, no better than guessing among {classes} classes. The "
        "labels may be numbered differently from the model's outputs, the preprocessing may be "
        "wrong (normalisation, size, channel order), or the weights may not be loaded.",
        "near-chance",
    )


def bad_gradients(kind: str, count: int, total: int, cure: str | None, harmful: bool) -> Notice:
    """`kind` is zero, nan or missing. `cure` is the backward pass that helped, if one did."""
    seen = {
        "zero": "The gradient is zero",
        "nan": "The gradient holds NaN or infinite values",
        "missing": "The gradient is missing (the output is detached from the input)",
    }[kind]
    if harmful:
        done = f"They got random starts and gradient-free search, which is weak. {_GIVE_SURROGATE}"
    else:
        done = _CURES.get(cure or "", "They got random starts and gradient-free search.")
    return Notice(f"{seen} for {count} of {total} samples. {done}", f"{kind}-gradients", harmful)


def failed_backward(error: str) -> Notice:
    return Notice(f"The model's own backward pass failed: {error}", "backward-failed")


def misleading_gradients(cure: str) -> Notice:
    return Notice(
        f"The model's own gradients lead the search astray. {_CURES[cure]}", "misleading-gradients"
    )


def probe_won(count: int, total: int) -> Notice:
    return Notice(
        f"A gradient-free probe beat the gradient search on {count} of {total} samples, so the "
        f"gradients mislead. More gradient-free search followed. {_SEARCH_HARDER} "
        f"{_GIVE_SURROGATE}",
        "gradient-free-wins",
        unreliable=True,
    )


def unbounded_survivors(count: int, total: int, many: bool) -> Notice:
    return Notice(
        f"{count} of {total} samples survived the gradient search even with no limit on the "
        "perturbation. Either the gradients do not lead to other classes, or the model never "
        f"predicts any. {_GIVE_SURROGATE}",
        "unbounded-survivors",
        unreliable=many,
    )


def still_finding() -> Notice:
    return Notice(
        f"The search was still finding examples when its budget ran out. {_SEARCH_HARDER}",
        "still-finding",
        unreliable=True,
    )


def unconfirmed(count: int, many: bool) -> Notice:
    return Notice(
        f"For {count} of the survivors, the search saw a misclassification that the model's "
        "own output did not confirm, as when it saturates into ties. Evaluate the plain logits.",
        "unconfirmed",
        unreliable=many,
    )


def thin_examples(count: int) -> Notice:
    return Notice(
        f"For {count} of the broken samples, the example is misclassified by so little that "
        "another batch size or device might undo it. No firmer one was found.",
        "thin-margins",
    )


def stopped(limit: str) -> Notice:
    return Notice(
        f"The {limit} ended the search early, so the figure is partial and may be too high. With "
        "a run folder, repeat the command to go on.",
        "partial",
    )
