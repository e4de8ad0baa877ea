"""The order of the work. A stage is a function of the search, and an effort is a list of stages."""

from collections.abc import Callable, Sequence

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
    speed,
    vote,
)

Stage = Callable[[Search], None]

PREPARATION: list[Stage] = [
    own_attacks.try_functions,
    examples.keep_examples_from_before,
    gradients.choose,
    speed.try_shortcuts,
]
SEARCH: list[Stage] = [
    attacking.sweep,
    attacking.descend,
    attacking.restart,
    probes.without_gradients,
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
        if search.threat.eps.any():
            run([*PREPARATION * searching, *at_each_radius, ensemble.audit], search)
        search.record.settled = True
        radii.firm_up(search, search.record.correct)
        radii.descend(search, lambda smaller: run(at_each_radius, smaller))
    except Stopped:
        search.warn(notices.stopped(str(search.dispatcher.stopped_by)))
    run([examples.keep_all_examples, vote.final_vote], search)


def run(stages: Sequence[Stage], search: Search) -> None:
    for stage in stages:
        stage(search)
