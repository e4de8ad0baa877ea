"""An evaluation's warnings: what was seen, what jostle did, and what the user can do."""

GIVE_SURROGATE = "Give a differentiable copy of the model as surrogate, to supply the gradients."
_SEARCH_HARDER = "Run again with effort 'thorough', or with an audit."

TEXTS = {
    # The model
    "training-mode": "The model, or part of it, was in training mode. It was evaluated in eval "
    "mode and handed back as it was. Call model.eval() before you check the examples yourself.",
    "random-outputs": "The model's output is random. Gradients were averaged over {draws} draws, "
    "and an input counts as misclassified when it is in most fresh draws. If the noise is strong, "
    "check that more draws give the same figure.",
    "close-votes": "{count} of the survivors won the final vote at their worst point so narrowly "
    "that it may have been chance. The expected accuracy does not depend on such close calls.",
    "probabilities": "The model returns probabilities, not logits. The search used {cure}, and so "
    "do the margins of survivors. Return logits to be safe.",
    "single-output": "The model has a single output, which counts as class 1 above {threshold}. "
    "For another threshold, give criterion=jostle.criteria.Threshold(value).",
    "log-probabilities": "The model returns log-probabilities, not logits. Their margins are the "
    "same, so this does no harm.",
    "saturating-output": "The model ends in {name}, which saturates. The search used the values "
    "before it, and so do the margins of survivors. Return those logits to be safe.",
    "ties": "The two highest outputs tie for {count} of {total} clean inputs, as when they "
    "saturate or have too little precision. The lower class index wins a tie. Return unsaturated "
    "logits in float32.",
    "hidden-logits": "The model's lowest outputs are cut to one value, as by a top-k mask or a "
    "final ReLU, so the search cannot see those classes come closer. Return all the logits as they "
    "are.",
    "near-chance": "Clean accuracy is {accuracy:.1%}, no better than guessing among {classes} "
    "classes. The labels may be numbered differently from the model's outputs, the preprocessing "
    "may be wrong (normalisation, size, channel order), or the weights may not be loaded.",
    "mostly-rejected": "The model rejects {share:.1%} of the clean inputs that it should classify. "
    "A rejection counts as safe, so the figure flatters it. Report the two shares together.",
    # The gradients
    "zero-gradients": "The gradient is zero{sequel}",
    "nan-gradients": "The gradient holds NaN or infinite values{sequel}",
    "missing-gradients": "The gradient is missing, because the output is detached from the "
    "input{sequel}",
    "misleading-gradients": "The model's own gradients lead the search astray{sequel}",
    "backward-failed": "The model's own backward pass failed: {error}",
    "no-smoothing": "Smoothing failed ({reason}), so the search used the model's own gradients, "
    "which find slightly fewer examples. If the model is wrapped, as in DataParallel, pass the "
    f"bare module. If your PyTorch is newer than your jostle, upgrade jostle. {_SEARCH_HARDER}",
    "inner-network": "The model has a network inside it whose logits are not the model's own. "
    "jostle attacked that network too, and showed every point on the way to the whole model.",
    "gradient-free-gains": "A few random changes improved on most of the best points that "
    f"gradients led to, so the gradients mislead. Search without them is weaker. {GIVE_SURROGATE}",
    "gradient-free-wins": "Search without gradients still broke {count} samples in its last "
    f"rounds, so a longer one would probably break more. {GIVE_SURROGATE}",
    "black-box": "This is a black-box figure: the model has no gradient, so jostle only queried "
    "it. With many features, an attacker who knows the model can break more. If a differentiable "
    "copy exists, give it as surrogate.",
    "labels-only": "From labels alone and on so many features, the search seldom finds the way to "
    "a target class, or the few values that must change. Give the model's scores, or a surrogate.",
    # The search
    "nothing-can-change": "The threat lets no value change, so the figure is that of the clean "
    "inputs. A mask holds a 1 for each feature that may change, and a whole number or an 8-bit "
    "level needs a radius of at least one step.",
    "partial": "The {limit} ended the search early, so the figure is partial and may be too high. "
    "With a run folder, repeat the command to go on. A finished result there stays until then.",
    "still-finding": f"The strongest of the checks was still finding examples. {_SEARCH_HARDER}",
    "minimisation-fell-short": "In a trial, the search at a fixed radius beat the minimisation by "
    "gradients. It now goes on below every sample's distance, which takes longer.",
    "still-shrinking": "The perturbations of {count} samples were still shrinking when the search "
    "ended, so the curve may be too high. List the radii that you will report, and each is "
    "searched in full.",
    "unconfirmed": "For {count} of the survivors, the search saw a misclassification that the "
    "model's own output did not confirm, as when it saturates into ties. Evaluate the plain "
    "logits.",
    "thin-margins": "For {count} of the broken samples, the example is misclassified by so little "
    "that another batch size or device might undo it. No clearer one was found.",
    "plain-path": "The search did without the option {name} ({reason}). That costs time at most: "
    "leave the option out for this model to save its trial.",
    "slower-option": "With the option {name}, a gradient takes {factor:.1f} times as long here. It "
    "is used all the same, so that the result does not depend on the clock. Leave it out to save "
    "time.",
    # The user's attacks
    "outside-threat": "{count} of {total} rows in {source} lie outside the threat, and do not "
    "count. Check that they are in the inputs' own units and order, and made for the same norm, "
    "eps, bounds and mask.",
    "uncounted-passes": "The attack {name} never called the model that it was handed, so its "
    "passes are not counted or limited, and mean and std did not reach it. Build it on its first "
    "argument.",
    "earlier-attacks": "The new samples did not meet {names}, which an earlier call ran on the old "
    "ones. Give those attacks again to run them on all.",
    "no-search": "jostle's own search did not run, so the figure is that of the given attacks and "
    "examples alone. Leave out effort 'none' before you report it as the model's robust accuracy.",
}
