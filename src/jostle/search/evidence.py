"""All that a search knows: a few margins for each sample, its example, and what has been tried."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from jostle.engine import Outcomes
from jostle.rows import map_leaves, put, take
from jostle.search.plan import Stage

_LARGEST_GAIN = 1e30  # so that its powers fit in float64


@dataclass(frozen=True)
class Prediction:
    """What a check tests: none of its samples will break, and no margin will fall below `floors`.

    Of those samples, `drawn` were drawn at random from `population` survivors.
    """

    population: int
    drawn: int
    floors: Tensor | None = None


@dataclass(frozen=True)
class Round:
    """A stage on some samples. In a ladder of rivals, `slots` has the rival for each."""

    stage: Stage
    samples: Tensor
    slots: Tensor | None = None
    prediction: Prediction | None = None

    @property
    def jobs(self) -> int:
        return len(self.samples) * sum(len(one.restarts) for one in self.stage.attacks)


@dataclass(frozen=True)
class Trial:
    """What one stage has done so far.

    Attributes:
        met: Marks the targets that have had it.
        gains: By how much it lowered the score of each.
        broken: How many samples it broke.
        prediction, refuted: For a check, what it tested on its random sample, and the outcome.
    """

    met: Tensor
    gains: Tensor
    broken: int = 0
    prediction: Prediction | None = None
    refuted: bool = False

    def forgetting_last_rival(self, samples: Tensor) -> "Trial":
        """Another rival has taken its slot in these samples, and has not had the stage."""
        if not len(samples) or self.met.shape[1] == 1:
            return self
        met = self.met.clone()
        met[samples, -1] = False
        return replace(self, met=met)


@dataclass(frozen=True)
class Evidence:
    """Tensors have a row for each sample. A margin below zero is the attacker's success.

    A sample has a margin to each of its rivals, and the nearest rivals have a *slot* each.

    Attributes:
        searched: Marks the samples that this search is to break.
        judged: The number of samples that the figure is a share of.
        rivals: For each slot, the index by which the model's outputs know that rival.
        clean, least: For each slot, the margin at the clean input and the least one seen.
        margin: The least margin seen to any rival.
        enough: An example below this margin will hold at another batch size or on another device.
        noise: A change of margin up to this may be rounding, or the noise of a random model.
        best: The job whose example is reported, if one broke the sample.
        point, point_margin: The segment and the row of the best stored point or −1, and its margin.
        read_gradient, found_slope, met_nan: Some gradient was read, was not zero, was not finite.
        unconfirmed: The search saw a clear success that the checker rejected.
        trials: By the stage's name.
    """

    searched: Tensor
    judged: int
    rivals: Tensor
    clean: Tensor
    least: Tensor
    margin: Tensor
    enough: Tensor
    noise: Tensor
    best: Outcomes
    point: Tensor
    point_margin: Tensor
    read_gradient: Tensor
    found_slope: Tensor
    met_nan: Tensor
    unconfirmed: Tensor
    trials: Mapping[str, Trial] = field(default_factory=dict)

    @classmethod
    def before_attacks(
        cls,
        searched: Tensor,
        judged: int,
        rivals: Tensor,
        clean: Tensor,
        enough: Tensor,
        noise: Tensor,
    ) -> Self:
        samples, never = torch.arange(len(searched)), torch.zeros_like(searched)
        return cls(
            searched,
            judged,
            rivals,
            clean,
            least=clean,
            margin=clean[:, 0],
            enough=enough,
            noise=noise,
            best=Outcomes.blank(samples, samples),
            point=torch.full((len(samples), 2), -1),
            point_margin=clean[:, 0],
            read_gradient=never,
            found_slope=never,
            met_nan=never,
            unconfirmed=never,
        )

    def restarted(self, searched: Tensor) -> Self:
        """For a search at another radius, where nothing has been seen yet."""
        return self.before_attacks(
            searched, self.judged, self.rivals, self.clean, self.enough, self.noise
        )

    @cached_property
    def standing(self) -> Tensor:
        return self.searched & ~self.best.broken

    @property
    def survivors(self) -> Tensor:
        return self.standing.nonzero()[:, 0]

    @property
    def flat(self) -> Tensor:
        """Marks the samples on which every gradient was zero."""
        return self.read_gradient & ~self.found_slope

    @property
    def barely_broken(self) -> Tensor:
        """Marks the samples whose example is adversarial by less than `enough`."""
        return self.best.broken & (self.best.margin >= self.enough)

    @cached_property
    def drops(self) -> Tensor:
        """A column with the most that any of a sample's margins has fallen.

        It is at least the survivors' median, so that a gradient that died does not pass for safety.
        """
        own = (self.clean - self.least).amax(1).maximum(self.clean[:, 0] - self.margin).double()
        return own.clamp_min(own[self.standing].median().nan_to_num(0))[:, None]

    @cached_property
    def nearest_first(self) -> Tensor:
        """Each sample's slots in the order of their least margins."""
        return self.least.argsort(stable=True)

    def margins(self, stage: Stage) -> Tensor:
        """A column for each of a sample's targets in that stage."""
        return self.least if stage.rivals else self.margin[:, None]

    def trial(self, stage: Stage) -> Trial:
        return self.trials.get(stage.name) or Trial(
            torch.zeros_like(self.margins(stage), dtype=torch.bool), self.drops[:0, 0]
        )

    def within(self, eps: float) -> Tensor:
        """Marks the samples that have an example within that radius."""
        return self.best.broken & self.best.within(eps)

    def add(self, round_: Round, outcomes: Outcomes) -> Self:
        """The evidence after a whole round."""
        after, stage, samples = self.note(outcomes), round_.stage, round_.samples
        targets = samples, torch.zeros_like(samples) if round_.slots is None else round_.slots
        # A sample that a round beside this one has broken says nothing about the stage's gain.
        targets = take(targets, self.standing[samples].nonzero()[:, 0])
        fall = (self.margins(stage) - after.margins(stage).clamp_min(0))[targets]
        gains = (fall - self.noise[targets[0]]) / self.drops[targets[0], 0]
        old, broken = after.trial(stage), int((self.standing & ~after.standing).sum())
        trial = replace(
            old,
            met=old.met.index_put(targets, torch.tensor(True)),
            gains=torch.cat([old.gains, gains.nan_to_num(0).clamp(0, _LARGEST_GAIN)]),
            broken=old.broken + broken,
        )
        if prediction := round_.prediction:
            floors = -torch.inf if prediction.floors is None else prediction.floors
            refuted = broken > 0 or bool((after.least[samples] < floors).any())
            trial = replace(trial, prediction=prediction, refuted=refuted)
        return replace(after, trials={**after.trials, stage.name: trial})

    def note(self, outcomes: Outcomes) -> Self:
        """The evidence with the margins and examples of any jobs at this radius."""
        samples, seen = outcomes.sample, outcomes.margin.to(self.margin)
        margin = self.margin.scatter_reduce(0, samples, seen, "amin")
        least, rivals = self.least.clone(), self.rivals.clone()
        if outcomes.rival_margins.numel():
            rows = samples[:, None].expand_as(outcomes.rival_margins)
            least.scatter_reduce_(0, rows, outcomes.rival_margins.to(least), "amin")
        # A rival that came nearer than all that have a slot takes the last one.
        new = (seen == margin[samples]) & (outcomes.leader >= 0) & (margin < least.amin(1))[samples]
        rivals[samples[new], -1], least[samples[new], -1] = outcomes.leader[new].int(), seen[new]
        trials = {k: trial.forgetting_last_rival(samples[new]) for k, trial in self.trials.items()}
        stored = seen.where(outcomes.stored, torch.inf)
        point_margin = self.point_margin.scatter_reduce(0, samples, stored, "amin")
        best = outcomes.stored & (stored == point_margin[samples])
        rejected = samples[(seen < self.enough[samples]) & ~outcomes.broken]
        deeper = self.with_examples(outcomes, outcomes.checked_margin, self.best.checked_margin)
        return replace(
            deeper.with_gradients(outcomes),
            trials=trials,
            rivals=rivals,
            least=least,
            margin=margin,
            point=self.point.index_put((samples[best],), outcomes.place[best]),
            point_margin=point_margin,
            unconfirmed=self.unconfirmed.index_fill(0, rejected, True),
        )

    def with_gradients(self, outcomes: Outcomes) -> Self:
        def marking(flags: Tensor, jobs: Tensor) -> Tensor:
            return flags.index_fill(0, outcomes.sample[jobs], True)

        return replace(
            self,
            read_gradient=marking(self.read_gradient, outcomes.gradients > 0),
            found_slope=marking(self.found_slope, outcomes.gradients > outcomes.zero_gradients),
            met_nan=marking(self.met_nan, outcomes.nan_gradients > 0),
        )

    def with_nearest(self, outcomes: Outcomes) -> Self:
        return self.with_examples(outcomes, outcomes.distance, self.best.distance)

    def with_examples(
        self, outcomes: Outcomes, values: Tensor, to_beat: Tensor | None = None
    ) -> Self:
        """Take each sample's example of least value, if that is its first or below `to_beat`."""
        samples = outcomes.sample
        better = ~self.best.broken[samples] | (to_beat is not None and values < to_beat[samples])
        rows = (outcomes.broken & better & self.searched[samples]).nonzero()[:, 0]
        if not len(rows):
            return self
        rows = rows[values[rows].argsort(descending=True, stable=True)]
        last_of = dict(zip(samples[rows].tolist(), rows.tolist(), strict=True))
        return self.with_best(take(outcomes, torch.tensor(list(last_of.values()))))

    def with_best(self, outcomes: Outcomes) -> Self:
        """Report these jobs, one for each of their samples."""
        best = map_leaves(Tensor.clone, self.best)
        put(best, outcomes.sample, replace(outcomes, rival_margins=outcomes.rival_margins[:, :0]))
        return replace(self, best=best)
