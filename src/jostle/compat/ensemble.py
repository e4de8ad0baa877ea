"""Run the planned attacks in turn, each on the samples that are still correct."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from jostle.compat import checks
from jostle.compat.deepening import deepen
from jostle.compat.log import Log
from jostle.compat.plan import Stage
from jostle.compat.state import UNBROKEN, WRONG_ALREADY, Progress, StateFile
from jostle.data.samples import Samples
from jostle.engine import Checker, Jobs, Method, Runner
from jostle.engine.best_points import BestPoints
from jostle.engine.driver import Driver
from jostle.engine.outcomes import Checked
from jostle.engine.runner import outcomes_of
from jostle.evaluation.clean import clear_margins
from jostle.models.classifier import Classifier
from jostle.models.gradients import Backprop
from jostle.models.tf32 import without_tf32
from jostle.parts.logits import lead, nearest_rivals, widen
from jostle.rows import put
from jostle.runs.fingerprints import fingerprint, probed_identity
from jostle.streams import Streams

_ROUNDING = 1e-2
"""Of the logits' size. Emulated TF32 moves the margins of ResNets by up to 6.5e-3 of it."""
_NOISES = 3
"""How many times further than from a second draw a random model's stored logits may lie."""


@dataclass(frozen=True)
class Ensemble:
    """Runs stages on one open model and one data set."""

    classifier: Classifier
    data: Samples
    seed: int
    driver: Driver
    log: Log

    def start(self) -> Progress:
        """Classify the clean inputs."""
        x = self.data.inputs(samples := torch.arange(len(self.data)))
        return Progress.fresh(x, self.data.labels, self._logits(x, samples))

    def run(
        self, stages: Sequence[Stage], version: str, state: StateFile | None = None
    ) -> Progress:
        """Attack in turn. With `state`, go on from its progress and keep it up to date."""
        identity = self._identity(stages) if state else {}  # before passes change any buffers
        first = self.data.inputs(torch.arange(min(2, len(self.data), self.driver.batch_size)))
        checks.check_model(self.classifier, first, version, self.log)
        progress = self._resume(identity, state) if state else self.start()
        began, clean = time.monotonic(), progress.accuracy_after(WRONG_ALREADY)
        self.log.say(f"initial accuracy: {clean:.2%}")
        clear, barely = self._clear_margins(progress), 0
        after: dict[str, float] = {}
        try:
            for number, stage in enumerate(stages):
                for outcomes, _ in self._attack(stage, stages[:number], progress, clear):
                    close = outcomes.checked_margin >= clear[outcomes.sample]
                    barely += int((outcomes.broken & close).sum())
                    if state:
                        state.save_if_due(progress)
                after[stage.name] = progress.accuracy_after(number)
                self.log.say(
                    f"robust accuracy after {stage.name.upper()}: {after[stage.name]:.2%} "
                    f"(total time {time.monotonic() - began:.1f} s)"
                )
                flat = (progress.flat_in == number) & (progress.broken_in == UNBROKEN)
                checks.check_gradients(stage.name, int(flat.sum()), self.log)
        finally:
            if state:
                state.save(progress)
        checks.check_square(clean, after, self.log)
        if barely and not self._varies:  # no warning, since most sound runs have a few
            self.log.say(f"examples so near the boundary that TF32 might undo them: {barely}")
        return progress

    def highest_loss(self, stage: Stage) -> Tensor:
        """Find each sample's point of highest loss over the restarts, even if it starts wrong."""
        samples = torch.arange(len(self.data))
        best = BestPoints(self._runner(stage), self.driver, self.data.inputs(samples))
        for index, (method, _) in enumerate(stage.runs):
            streams = Streams.of(self.seed, samples, f"{stage.name}/0/{index}")
            best.improve(method, Jobs(samples, streams, keep="loss"))
            _print_run(stage, index, best.margins > 0)
        return best.points

    @property
    def _varies(self) -> bool:
        """Whether the model may give one input several outputs."""
        return self.classifier.traits.random or self.classifier.traits.was_training

    def _runner(self, stage: Stage) -> Runner:
        model = self.classifier
        return Runner(self.data, stage.threat, Backprop(model, model), Checker(model))

    @without_tf32()
    def _logits(self, x: Tensor, samples: Tensor) -> Tensor:
        return torch.cat(self.driver.map(lambda rows: self.classifier(x[rows]).cpu(), samples))

    def _clear_margins(self, progress: Progress) -> Tensor:
        sizes = widen(progress.clean_logits).topk(2).values.abs().amax(1).nan_to_num()
        return clear_margins(sizes, max(_ROUNDING, self.classifier.traits.resolution))

    def _attack(
        self, stage: Stage, earlier: Sequence[Stage], progress: Progress, clear: Tensor
    ) -> Iterator[Checked]:
        """Yield each batch of a stage's outcomes, once it is noted in `progress`."""
        done, runner = sum(len(other.runs) for other in earlier), self._runner(stage)
        repeats = sum(other.name == stage.name for other in earlier)
        for index, (method, rival) in enumerate(stage.runs):
            done += 1
            rows = ((progress.broken_in == UNBROKEN) & (progress.runs_done < done)).nonzero()[:, 0]
            logits, labels = progress.clean_logits[rows], self.data.labels[rows]
            jobs = Jobs(
                rows,
                # Streams go by name, so an attack draws the same alone as in the ensemble.
                Streams.of(self.seed, rows, f"{stage.name}/{repeats}/{index}"),
                None if rival is None else nearest_rivals(logits, labels, rival + 1)[:, -1],
                # Where outputs vary, a first success may be chance, which later steps improve on.
                enough=None if self._varies else clear[rows],
            )
            work = partial(self._work, runner, method, jobs, clear, index == len(stage.runs) - 1)
            for outcomes, examples in self.driver.run(work, torch.arange(len(rows))):
                broken = outcomes.sample[outcomes.broken]
                progress.flat_in[outcomes.sample[outcomes.zero_gradients > 0]] = len(earlier)
                progress.examples[broken] = examples.to(progress.examples)
                progress.predictions[broken] = outcomes.prediction[outcomes.broken]
                progress.broken_in[broken] = len(earlier)
                progress.runs_done[outcomes.sample] = done
                yield outcomes, examples
            _print_run(stage, index, progress.broken_in == UNBROKEN)

    def _work(
        self,
        runner: Runner,
        method: Method[Any],
        jobs: Jobs,
        clear: Tensor,
        last_run: bool,
        chosen: Tensor,
        batch_size: int,
    ) -> Iterator[Checked]:
        """Run the `chosen` jobs, and have their examples checked."""
        for found in runner.run(method, jobs, batch_size, chosen):
            if not self._varies:
                deepen(runner, checked := runner.outcomes(jobs, found), clear, batch_size)
                yield checked
                continue
            # The original makes two more passes, which matter where outputs vary. It does not
            # attack an input that a fresh draw gets wrong, and it classifies failures again too.
            x, annotations = runner.fetch(jobs.samples[found.job])
            hopeful = (found.margin <= 0) & ~runner.checker.judge(x, annotations).wrong
            points = found.point.where(hopeful[:, None], x.flatten(1))
            yield runner.check(outcomes_of(found, jobs), points, hopeful | last_run)

    def _resume(self, identity: dict[str, str], state: StateFile) -> Progress:
        """Take over the file's progress, unless the model at hand contradicts it."""
        probed = probed_identity(self.classifier, self.data)
        fresh, labels = self.start(), self.data.labels
        progress = state.claim(identity, probed, fresh)
        if progress is fresh:
            return fresh
        # Weights do not show a changed defence, and a function has none, but outputs do.
        if not self.classifier.traits.was_training:  # else they depend on the batch size
            redrawn = self.start() if self._varies else fresh
            if not _close(progress.clean_logits, fresh.clean_logits, redrawn.clean_logits):
                raise state.of_another_run("model")
        if not self._varies:
            logits, broken = fresh.clean_logits.clone(), (progress.broken_in >= 0).nonzero()[:, 0]
            if len(broken):
                logits[broken] = self._logits(progress.examples, broken)
            progress.predictions = logits.argmax(1)
            changed = (progress.predictions == labels) != (progress.broken_in == UNBROKEN)
            if (lead(widen(logits), labels).abs() > -self._clear_margins(fresh))[changed].any():
                raise state.of_another_run("model")
            rows = changed.nonzero()[:, 0]  # by rounding alone, so they simply start again
            x = self.data.inputs(rows)
            put(progress, rows, Progress.fresh(x, labels[rows], fresh.clean_logits[rows]))
        self.log.say(f"restored state from {state.path}")
        return progress

    def _identity(self, stages: Sequence[Stage]) -> dict[str, str]:
        model, traits = self.classifier.model, self.classifier.traits
        weights = model.state_dict().values() if isinstance(model, nn.Module) else ()
        batches = torch.arange(len(self.data)).split(self.driver.batch_size)
        settings = [stage.describe() for stage in stages]
        return {
            "settings": json.dumps(settings, default=lambda number: number.item()),
            "seed": str(self.seed),
            "data": fingerprint(chain(map(self.data.inputs, batches), [self.data.labels])),
            "model": fingerprint(w.clone() for w in weights if isinstance(w, Tensor)),
            "whether the outputs vary": str(self._varies),
            "whether gradients pass": str(traits.gradient in ("own", "reentrant")),
        }


def _print_run(stage: Stage, index: int, standing: Tensor) -> None:
    if stage.settings.verbose:
        print(f"{stage.name}, run {index + 1} - robust accuracy: {standing.float().mean():.2%}")


def _close(old: Tensor, new: Tensor, redrawn: Tensor) -> bool:
    """Compare logits, allowing for rounding and for the noise between `new` and `redrawn`."""
    scale, noise = (float(z.nan_to_num(0, 0, 0).abs().max()) for z in (old, new - redrawn))
    allowed = max(_ROUNDING, 8 * torch.finfo(new.dtype).eps) * scale + _NOISES * noise
    return old.shape == new.shape and old.double().allclose(new.double(), 0, allowed, True)
