"""The order of the work. A stage is a function of the search, and an effort is a list of stages."""

from collections.abc import Callable, Sequence

from jostle.evaluation import notices
from jostle.evaluation.search import Search, Stopped
from jostle.evaluation.stages import ensemble, given, gradients, ladder, probes, radii, sweeps

Stage = Callable[[Search], None]


def after(cure: Callable[[Search], bool], *stages: Stage) -> Stage:
    """Run `stages` again if `cure` has changed the gradients."""
    return lambda search: run(stages, search) if cure(search) else None


SWEEP = [sweeps.first, after(gradients.replace_useless, sweeps.first), sweeps.second]
LADDER = [*SWEEP, ladder.climb]
PROBES = [
    gradients.attack_blind_spots,
    probes.without_gradients,
    after(gradients.replace_beaten, *LADDER, probes.without_gradients),
    probes.follow_up,
    probes.without_a_radius,
]

EFFORTS: dict[str, tuple[Sequence[Stage], Sequence[Stage], Sequence[Stage]]] = {
    # The search at every radius, the probes at the largest, and what follows the user's attacks.
    "none": ([], [], []),
    "quick": ([*SWEEP, ladder.climb_quickly], [], []),
    "default": (LADDER, PROBES, []),
    "thorough": (LADDER, PROBES, [ensemble.on_all_survivors]),
}


def carry_out(search: Search) -> None:
    attacks, checks, last = EFFORTS[search.request.effort]
    opening = [given.keep_examples_from_before, gradients.choose] if attacks else []
    own_attacks = [given.keep_other_examples, given.run_attacks]
    try:
        given.check_examples(search)
        if search.threat.eps.any():
            run([*opening, *attacks, *checks, *own_attacks, *last, ensemble.audit], search)
        search.record.settled = True
        if attacks:
            radii.firm_up(search, search.record.correct)
        radii.descend(search, lambda smaller: run([*attacks, given.run_attacks, *last], smaller))
    except Stopped:
        search.warn(notices.stopped(str(search.dispatcher.stopped_by)))


def run(stages: Sequence[Stage], search: Search) -> None:
    for stage in stages:
        stage(search)
