"""The text of every warning: what was seen, what jostle did, and what the user can do."""

from jostle.results.notice import Notice

_GIVE_SURROGATE = "Give a differentiable copy of the model as surrogate, to supply the gradients."
_SEARCH_HARDER = "Run again with effort 'thorough', or with an audit."

_FAULTS = {
    "zero": "The gradient is zero",
    "nan": "The gradient holds NaN or infinite values",
    "missing": "The gradient is missing, because the output is detached from the input",
    "misleading": "The model's own gradients lead the search astray",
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


def nothing_can_change() -> Notice:
    return Notice(
        "The threat lets no value change, so the figure is that of the clean inputs. A mask holds "
        "a 1 for each feature that may change, and a whole number or an 8-bit level needs a radius "
        "of at least one step.",
        "nothing-can-change",
        unreliable=True,
    )


def no_smoothing() -> Notice:
    return Notice(
        "Smoothing could not follow the model, as through threads, DataParallel or complex "
        "numbers. The search used the model's own gradients, which find slightly fewer examples. "
        f"Pass the bare module if it is wrapped. {_SEARCH_HARDER}",
        "no-smoothing",
    )


def random_outputs(draws: int) -> Notice:
    return Notice(
        f"The model's output is random. Gradients were averaged over {draws} draws, and an input "
        "counts as misclassified when it is in most fresh draws. If the noise is strong, check "
        "that more draws give the same figure.",
        "random-outputs",
    )


def close_votes(count: int, many: bool) -> Notice:
    return Notice(
        f"{count} of the survivors won the final vote at their worst point so narrowly that it may "
        "have been luck. The expected accuracy does not depend on such close calls.",
        "close-votes",
        unreliable=many,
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


def mostly_rejected(share: float) -> Notice:
    return Notice(
        f"The model rejects {share:.1%} of the clean inputs that it should classify. A rejection "
        "counts as safe, so the figure flatters it. Report the two shares together.",
        "mostly-rejected",
        unreliable=True,
    )


def cured_gradients(kind: str, cure: str) -> Notice:
    return Notice(f"{_FAULTS[kind]}. jostle took gradients {cure}.", f"{kind}-gradients")


def uncured_gradients(kind: str, count: int, total: int, searched: bool, harmful: bool) -> Notice:
    sentences = [
        f"{_FAULTS[kind]} ({count} of {total} samples).",
        "They got gradient-free search, which is weaker." * searched,
        _GIVE_SURROGATE * harmful,
    ]
    return Notice(" ".join(filter(None, sentences)), f"{kind}-gradients", harmful)


def outside_threat(source: str, count: int, total: int, alone: bool) -> Notice:
    return Notice(
        f"{count} of {total} rows in {source} lie outside the threat, and do not count. Check that "
        "they are in the inputs' own units and order, and made for the same norm, eps, bounds and "
        "mask.",
        "outside-threat",
        unreliable=alone,
    )


def uncounted_passes(name: str) -> Notice:
    return Notice(
        f"The attack {name} never called the model that it was handed, so its passes are not "
        "counted or limited, and mean and std did not reach it. Build it on its first argument.",
        "uncounted-passes",
    )


def no_search() -> Notice:
    return Notice(
        "jostle's own search did not run, so the figure is that of the given attacks and examples "
        "alone. Leave out effort 'none' before you report it as the model's robust accuracy.",
        "no-search",
    )


def failed_backward(error: str) -> Notice:
    return Notice(f"The model's own backward pass failed: {error}", "backward-failed")


def inner_network() -> Notice:
    return Notice(
        "The model has a network inside it whose logits are not the model's own. jostle attacked "
        "that network too, and showed every point on the way to the whole model.",
        "inner-network",
    )


def gradient_free_gains() -> Notice:
    return Notice(
        "A few random changes improved on most of the best points that gradients led to, so the "
        f"gradients mislead. Search without them is weaker. {_GIVE_SURROGATE}",
        "gradient-free-gains",
        unreliable=True,
    )


def gradient_free_wins(count: int) -> Notice:
    return Notice(
        f"Search without gradients still broke {count} samples in its last rounds, so a longer one "
        f"would probably break more. {_GIVE_SURROGATE}",
        "gradient-free-wins",
        unreliable=True,
    )


def earlier_attacks(names: list[str]) -> Notice:
    return Notice(
        f"The new samples did not meet {', '.join(names)}, which an earlier call ran on the old "
        "ones. Give those attacks again to run them on all.",
        "earlier-attacks",
    )


def still_finding() -> Notice:
    return Notice(
        f"The strongest of the checks was still finding examples. {_SEARCH_HARDER}",
        "still-finding",
        unreliable=True,
    )


def minimisation_fell_short() -> Notice:
    return Notice(
        "In a trial, the search at a fixed radius beat the minimisation by gradients. It now goes "
        "on below every sample's distance, which takes longer.",
        "minimisation-fell-short",
    )


def still_shrinking(count: int) -> Notice:
    return Notice(
        f"The perturbations of {count} samples were still shrinking when the search ended, so the "
        "curve may be too high. List the radii that you will report, and each is searched in full.",
        "still-shrinking",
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
        unreliable=True,
    )
