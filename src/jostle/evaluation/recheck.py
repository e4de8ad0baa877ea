"""Show stored points to the model at hand, so that no stored outcome is believed unchecked."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jostle.data.samples import Samples
from jostle.engine import Annotations, Checker
from jostle.engine.checker import MOST_VOTES
from jostle.engine.driver import Driver
from jostle.evaluation.clean import CLEAR_MARGIN
from jostle.files import DamagedFileError
from jostle.models.classifier import Classifier, Passes
from jostle.models.context import isolated
from jostle.results.notice import HARMFUL_SHARE
from jostle.results.origin import SampleKeys
from jostle.results.store import EXAMPLES, REDO, DiskStore, Table
from jostle.rows import concat, take
from jostle.runs.journal import POINT_MARGINS, positions_of
from jostle.runs.progress import Progress
from jostle.threat import Threat

_CHANCE_FLIPS = 2  # a close vote of a random model may come out clear, one way and then the other


@dataclass(frozen=True)
class Seen:
    """What the checker makes of some points, with one row for each, on the host.

    Attributes:
        wrong, clear, prediction, margin: As in the checker's `Judgement`.
        size: The magnitude of the logits that decide, to which rounding errors are relative.
        allowed, distance: Whether the threat admits the point, and how far it has moved.
    """

    wrong: Tensor
    clear: Tensor
    prediction: Tensor
    margin: Tensor
    size: Tensor
    allowed: Tensor
    distance: Tensor


@dataclass(frozen=True)
class _Claims:
    """What the store says of some points, with one row for each.

    Attributes:
        clean, broken: Mark clean inputs and examples. The others are survivors' nearest points.
        only_sign: Marks points whose `margin` was not stored, but which an attack saw to be safe.
    """

    sample: Tensor
    clean: Tensor
    broken: Tensor
    wrong: Tensor
    prediction: Tensor
    margin: Tensor
    only_sign: Tensor


class Recheck:
    """Runs the checker outside the search. Its passes are not counted, and no limit stops it."""

    def __init__(self, classifier: Classifier, data: Samples, threat: Threat, size: int) -> None:
        self.classifier, self.data, self.threat = classifier, data, threat
        self.uncounted = replace(classifier, passes=Passes())
        self._checker = Checker(self.uncounted, MOST_VOTES if classifier.traits.random else 1)
        self._driver = Driver(classifier.fitting(size))

    def judge(self, samples: Tensor, points: Tensor | None = None) -> Seen:
        """Judge a point for each of `samples`, by default its clean input."""
        parts = []

        def judge_batch(rows: Tensor) -> None:
            index = samples[rows]
            x = self.data.inputs(index).to(self.classifier.attack_device)
            point = x if points is None else points[rows].to(x)
            annotations = Annotations.of(self.data, self.threat.goal, index, x.device)
            seen = self._checker.judge(point, annotations)
            size = seen.logits.topk(2).values.abs().amax(1).maximum(seen.margin.abs())
            verdict = seen.wrong, seen.clear, seen.prediction, seen.margin, size.nan_to_num(0, 0)
            move = self.threat.admits(x, point, index), self.threat.distance(x, point)
            parts.append(Seen(*(column.cpu() for column in (*verdict, *move))))

        with isolated(self.classifier.device):
            self._driver.map(judge_batch, torch.arange(len(samples)))
        return concat(parts)

    def with_point_margins(self, table: Table) -> Table:
        """Add the model's own margin at each stored point, for a later call to compare.

        An attack's margins will not do, since it may read the model in other ways.
        """
        if "stored" not in table or self.classifier.traits.random:
            return table
        stored = table["stored"]
        margins, unchecked = table["checked_margin"][stored], ~table["broken"][stored]
        if unchecked.any():
            seen = self.judge(table["sample"][stored][unchecked], table[EXAMPLES][unchecked])
            margins[unchecked] = seen.margin.double()
        return table | {POINT_MARGINS: margins}

    def contradicted(
        self, store: DiskStore, keys: SampleKeys, rounding: float, progress: Progress
    ) -> int:
        """Count the samples whose stored predictions or margins the model does not repeat.

        The count is 0 if `rounding`, which is relative to the logits, or chance explains them.
        """
        traits, names, by_key = self.classifier.traits, store.names(), keys.sample_key.sort()
        if traits.batch_dependent:  # it never repeats itself, and its result is unreliable
            return 0
        progress.begin("checking the stored work", len(names))
        pairs = []
        for name in names:
            table = store.read(name)
            table["sample"] = positions_of(table["sample_key"], by_key)
            if found := _claims(table, traits.random):
                was, points = found
                now = self.judge(was.sample, points)
                if (was.broken & ~now.allowed).any():
                    raise DamagedFileError(store.path(name), "an example breaks the threat", REDO)
                pairs.append((was, now))
            progress.advance(1)
        if not pairs:
            return 0
        was, now = concat(pairs)
        flipped, few = now.wrong != was.wrong, HARMFUL_SHARE * len(was.sample.unique())
        if traits.random:
            count = len(was.sample[flipped & now.clear].unique())
            return count if count > max(_CHANCE_FLIPS, few) else 0
        flipped |= (now.prediction != was.prediction) & (was.broken | was.clean)
        margin = now.margin.double()
        expected = margin.clamp_min(0).where(was.only_sign, was.margin)
        size = now.size.maximum(now.size[was.clean].median().nan_to_num(0))
        error = max(CLEAR_MARGIN, traits.resolution, rounding) * size
        moved = ((margin - expected).abs() > error) | (margin.isnan() != expected.isnan())
        # Rounding may carry a few points over a step within the model, which harms no verdict.
        count = len(was.sample[moved].unique())
        return count if (moved & flipped).any() or count > few else 0


def _claims(table: Table, random: bool) -> tuple[_Claims, Tensor | None] | None:
    """Read what a segment says of the samples at hand, and the points that it says it of."""
    if (points := table.get(EXAMPLES)) is not None:
        stored = table["stored"]
        sample, broken, prediction = (table[n][stored] for n in ("sample", "broken", "prediction"))
        margin = table.get(POINT_MARGINS, table["checked_margin"][stored])
        only_sign = ~broken & (POINT_MARGINS not in table)
        wrong, clean = broken | (~only_sign & (margin < 0)), torch.zeros_like(broken)
        known = broken if random else ~only_sign | (table["margin"][stored] > 0)
    elif "tied" in table:  # the clean pass
        sample, wrong, prediction = table["sample"], table["wrong"], table["prediction"]
        margin, clean = table["checked_margin"], torch.ones_like(wrong)
        known, broken, only_sign = clean, ~clean, ~clean
    else:
        return None
    rows = (known & (sample >= 0)).nonzero()[:, 0]
    claims = _Claims(sample, clean, broken, wrong, prediction, margin, only_sign)
    return take((claims, points), rows) if len(rows) else None
