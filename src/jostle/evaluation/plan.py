"""The order of the work. A stage is a function of the search, and an effort is a list of stages."""

from collections.abc import Callable, Sequence
from functools import partial

from jostle.evaluation import notices
from jostle.evaluation.search import Search, Stopped
from jostle.evaluation.stages import (
    attacking,
    ensemble,
    examples,
    gradients,
    own_attacks,
    probes,
    radii,
    smallest,
    speed,
    vote,
)

Stage = Callable[[Search], None]

CHOICE_OF_GRADIENTS: list[Stage] = [gradients.choose, speed.try_shortcuts]
PREPARATION: list[Stage] = [
    own_attacks.try_functions,
    examples.keep_examples_from_before,
    *CHOICE_OF_GRADIENTS,
]
FIRST_STAGES: list[Stage] = [
    attacking.sweep,
    attacking.descend,
    attacking.restart,
    probes.without_gradients,
]
SEARCH: list[Stage] = [
    *FIRST_STAGES,
    probes.without_a_radius,
    attacking.restart_further,
    attacking.do_without_gradients,
]
OWN_ATTACKS: list[Stage] = [examples.keep_other_examples, own_attacks.run_attacks]

EFFORTS: dict[str, list[Stage]] = {
    "none": OWN_ATTACKS,
    "quick": [*SEARCH, *OWN_ATTACKS],  # it differs in what a chance is worth
    "default": [*SEARCH, *OWN_ATTACKS],
    "thorough": [*SEARCH, *OWN_ATTACKS, ensemble.on_all_survivors],
}


def carry_out(search: Search) -> None:
    searching, at_each_radius = search.request.effort != "none", EFFORTS[search.request.effort]
    try:
        examples.check_examples(search)
        if search.threat.unlimited:
            run(CHOICE_OF_GRADIENTS, smallest.at_a_typical_radius(search))
        else:
            if search.threat.eps.any():
                run([*PREPARATION * searching, *at_each_radius, ensemble.audit], search)
            search.record.settled = True
            radii.firm_up(search, search.record.correct)
        smallest.minimise(search, partial(run, FIRST_STAGES), partial(run, at_each_radius))
        radii.descend(search, partial(run, at_each_radius))
    except Stopped:
        search.warn(notices.stopped(str(search.dispatcher.stopped_by)))
    run([examples.keep_all_examples, vote.final_vote], search)


def run(stages: Sequence[Stage], search: Search) -> None:
    for stage in stages:
        stage(search)
