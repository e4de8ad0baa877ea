"""What makes an attack callable on a model and a batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from jostle.data.samples import Tensors, read_classes
from jostle.devices import send
from jostle.engine import Method, Task, in_batches, run_jobs
from jostle.engine.loop import State
from jostle.errors import InputError, require_count
from jostle.models.classifier import Classifier, Model, borrow
from jostle.models.reader import Reader
from jostle.models.shortcuts import suits_channels_last
from jostle.parts.logits import nearest_rivals
from jostle.streams import Streams
from jostle.threat import Region, Threat

_READS_WORTH_A_TRIAL = 500


class CallableAttack(Method[State]):
    def __call__(
        self,
        model: Model,
        x: Tensor,
        y: Tensor,
        *,
        eps: float | Tensor,
        norm: str = "Linf",
        targets: Tensor | None = None,
        bounds: tuple[float, float] = (0.0, 1.0),
        mask: Tensor | None = None,
        seed: int = 0,
        batch_size: int | None = None,
    ) -> Tensor:
        """One perturbed input for each of `x`, inside the ball and the box, adversarial or not.

        With `targets`, the attack steers each input to that class. Random starts depend on `seed`
        and on the position in `x` alone. By default all of `x` is one batch.
        """
        samples = Tensors(x, y)
        count = len(samples)
        threat = Threat.build(samples.shape, eps, norm, bounds, mask)
        require_count("batch_size", count if batch_size is None else batch_size)
        require_count("seed", seed, least=0)
        with borrow(model, samples.inputs(torch.arange(min(2, count))), seed=seed) as classifier:
            inputs = samples.inputs(torch.arange(count))
            threat.check_inputs(inputs)
            classifier.check_classes("labels", samples.labels)
            run = Run(self, classifier, threat, inputs, samples.labels, seed, batch_size or count)
            if targets is None:
                return run.untargeted()
            if self._rival_count():
                raise InputError("This attack picks its own targets. Leave out targets or rivals.")
            wanted = read_classes("targets", targets, count)
            classifier.check_classes("targets", wanted)
            return run.best_of([wanted], must_reach_target=True)

    def _rival_count(self) -> int:
        """At how many of the nearest wrong classes to aim in turn. 0 is one untargeted run."""
        return 0

    def _keeps_last(self) -> bool:
        return False

    def _stops_early(self) -> bool:
        return False


class Run:
    """An attack on the checked inputs `x`, which are a data set's rows from `first` on."""

    def __init__(
        self,
        attack: CallableAttack[Any],
        classifier: Classifier,
        threat: Threat,
        x: Tensor,
        labels: Tensor,
        seed: int,
        batch_size: int,
        first: int = 0,
    ) -> None:
        self._attack, self._threat, self._seed, self._batch_size = attack, threat, seed, batch_size
        self._home, self._device = x.device, classifier.device
        self._x, self._labels = x.to(self._device), labels.to(self._device)
        worth_a_trial = batch_size > 1 and len(x) * attack._length() >= _READS_WORTH_A_TRIAL
        if worth_a_trial and suits_channels_last(classifier, self._x):
            classifier = classifier.with_layout(torch.channels_last)
        self._reader = Reader(classifier, classifier.passes)
        self._first = first
        self._latest: tuple[Tensor, Region] | None = None

    def untargeted(self) -> Tensor:
        return self.best_of(self._rivals(self._attack._rival_count()), must_reach_target=False)

    def _rivals(self, count: int) -> Sequence[Tensor | None]:
        if not count:
            return [None]
        logits = torch.cat([self._reader.logits(x) for x in self._x.split(self._batch_size)])
        return nearest_rivals(logits, self._labels, count).unbind(1)

    def best_of(self, aims: Sequence[Tensor | None], must_reach_target: bool) -> Tensor:
        """Run once for each set of targets, and keep each input's point of least margin."""
        best = self._x.clone()
        margins = torch.full((len(best),), torch.inf, dtype=torch.float64, device=self._device)
        for number, targets in enumerate(aims):
            rows = torch.arange(len(best))
            if number and self._attack._stops_early():
                rows = rows[margins.cpu() >= 0]
            aim = None if targets is None else targets.to(self._device)
            self._improve(best, margins, rows, aim, must_reach_target, number)
        return best.to(self._home)

    def _improve(
        self,
        best: Tensor,
        margins: Tensor,
        rows: Tensor,
        targets: Tensor | None,
        must_reach_target: bool,
        number: int,
    ) -> None:
        attack, keeps_last = self._attack, self._attack._keeps_last()

        def load(jobs: Tensor) -> Task:
            region, chosen = self._region(rows[jobs]), send(rows[jobs], self._device)
            return Task(
                region,
                self._labels[chosen],
                Streams.of(self._seed, self._first + chosen).fork(number),
                None if targets is None else targets[chosen],
                must_reach_target,
                enough=torch.zeros_like(chosen) if attack._stops_early() else None,
                keeps_best=not keeps_last,
            )

        jobs = run_jobs(attack, len(rows), load, self._reader, self._batch_size)
        for findings in in_batches(jobs, self._batch_size):
            chosen = rows[findings.job]
            place = send(chosen, self._device)
            points = self._region(chosen).snap(
                findings.last_point if keeps_last else findings.point
            )
            points, margin = points.to(best.dtype), findings.margin.double()
            if number:
                worse = margin > margins[place]
                points = best[place].flatten(1).where(worse[:, None], points)
                margin = margins[place].where(worse, margin)
            best[place], margins[place] = points.view(-1, *best.shape[1:]), margin

    def _region(self, rows: Tensor) -> Region:
        """Kept, since rows mostly leave as they entered, and rounding the bounds is costly."""
        if self._latest is None or not self._latest[0].equal(rows):
            x = self._x.index_select(0, send(rows, self._device))
            self._latest = rows, self._threat.around(x, self._first + rows)
        return self._latest[1]


def require_attack(attack: object) -> None:
    if not isinstance(attack, CallableAttack):
        raise InputError(
            f"attack must be a jostle attack, such as jostle.attacks.pgd(steps=10); got {attack!r}."
        )
