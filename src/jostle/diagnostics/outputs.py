"""What the model's outputs say about how to read it, and about the labels."""

import math

from jostle.diagnostics import notices
from jostle.diagnostics.inspection import Traits
from jostle.models.classifier import Classifier
from jostle.models.surrogate import View
from jostle.results.notice import Notice
from jostle.results.store import Table

DRAWS = 8
VOTES = 31
HARMFUL_SHARE = 0.01
"""A fault makes the figure unreliable when it could move it by more than one point."""

_LEAST_TO_JUDGE = 20  # samples, below which a low accuracy may be luck


def choose_view(
    classifier: Classifier, traits: Traits, has_surrogate: bool
) -> tuple[View, list[Notice]]:
    found = [notices.training_mode()] if classifier.was_training else []
    if traits.random:
        found.append(notices.random_outputs(DRAWS, VOTES))
    if traits.batch_dependent:
        found.append(notices.batch_dependent())
    if traits.backward_error and not has_surrogate:
        found.append(notices.failed_backward(traits.backward_error))
    if traits.probabilities:
        found.append(notices.probabilities(unsquashed=classifier.squash is not None))
    elif traits.log_probabilities:
        found.append(notices.log_probabilities())
    elif classifier.squash:
        found.append(notices.squashed(classifier.squash))
    # A plain log_softmax keeps margins and gradients, so it needs no second look.
    saturates = classifier.squash and not (
        classifier.squash == "log_softmax" and traits.log_probabilities
    )
    view = View(
        output="unsquashed" if saturates else "log" if traits.probabilities else "plain",
        backward="given" if has_surrogate else "own" if traits.differentiable else "none",
        draws=DRAWS if traits.random else 1,
    )
    return view, found


def judge_clean_pass(classifier: Classifier, clean: Table) -> list[Notice]:
    count, tied = len(clean["job"]), int(clean["tied"].sum())
    found = [notices.ties(tied, count, tied > HARMFUL_SHARE * count)] if tied else []
    if _hides_logits(clean):
        found.append(notices.hidden_logits())
    in_unit_range = (clean["rival_margins"].abs() <= 1).all() and (clean["floor"] == 0).all()
    if classifier.binary_head == "logit" and in_unit_range:
        found.append(notices.single_output_in_unit_range())
    accuracy, chance = 1 - float(clean["wrong"].double().mean()), 1 / classifier.classes
    near_chance = accuracy <= chance + max(0.02, 2 * math.sqrt(chance * (1 - chance) / count))
    if near_chance and count >= _LEAST_TO_JUDGE:
        found.append(notices.near_chance(accuracy, classifier.classes))
    return found


def _hides_logits(clean: Table) -> bool:
    """Whether low logits are cut to one value. Classes that are always masked do no harm."""
    floored = clean["floor_shared"] | (clean["floor"] == clean["floor"].mode().values)
    return (
        2 * int(floored.sum()) > len(floored) and len(clean["floor_classes"][floored].unique()) > 1
    )
