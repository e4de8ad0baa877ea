"""Run the planned attacks in turn, each on the samples that are still correct."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.compat import checks
from jostle.compat.firming import firm_margins, firm_up
from jostle.compat.log import Log
from jostle.compat.plan import Restart, Stage
from jostle.compat.progress import UNBROKEN, WRONG_ALREADY, Standing, StateFile
from jostle.data.samples import Samples
from jostle.engine import Checker, Findings, Jobs, Runner
from jostle.engine.outcomes import Checked
from jostle.engine.runner import outcomes_of
from jostle.models.classifier import Classifier
from jostle.models.gradients import Backprop
from jostle.parts.logits import nearest_rivals
from jostle.streams import Streams


@dataclass(frozen=True)
class Ensemble:
    classifier: Classifier
    data: Samples
    seed: int
    batch_size: int
    unsteady: bool
    """Whether the model is random, or in training mode."""
    log: Log

    def run(self, stages: Sequence[Stage], progress: Standing, state: StateFile | None) -> None:
        began, clean = time.monotonic(), progress.accuracy_after(WRONG_ALREADY)
        self.log.say(f"initial accuracy: {clean:.2%}")
        after: dict[str, float] = {}
        firm, thin = firm_margins(progress.clean_logits, self.classifier.traits.resolution), 0
        try:
            for number, stage in enumerate(stages):
                earlier = stages[:number]
                for more in self._attack(stage, earlier, progress, firm):
                    thin += more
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
        if thin:  # no warning, since most sound runs have a few
            self.log.say(f"examples so near the boundary that TF32 might undo them: {thin}")

    def highest_loss(self, stage: Stage) -> Tensor:
        """For every sample, even a wrong one, the point of highest loss over the restarts."""
        samples, gradients = (
            torch.arange(len(self.data)),
            Backprop(self.classifier, self.classifier),
        )
        runner = Runner(self.data, stage.threat, gradients, Checker(self.classifier))
        points, losses = self.data.inputs(samples), torch.full((len(samples),), -torch.inf).double()
        for index, run in enumerate(stage.runs):
            streams = Streams.of(self.seed, samples, f"{stage.name}/0/{index}")
            for found in runner.run(
                run.method, Jobs(samples, streams, keep="loss"), self.batch_size
            ):
                loss = found.loss.cpu().double()
                higher = loss > losses[found.job]
                stored = runner.storable(runner.inputs(found.job), found.job, found.point)
                points[found.job[higher]] = stored[higher].to(points)
                losses[found.job[higher]] = loss[higher]
        return points

    def _attack(
        self, stage: Stage, earlier: Sequence[Stage], progress: Standing, firm: Tensor
    ) -> Iterator[int]:
        """Whenever `progress` has moved on, yields how many of the new examples are thin."""
        runs_before = sum(len(other.runs) for other in earlier)
        gradients = Backprop(self.classifier, self.classifier)
        repeats = sum(other.name == stage.name for other in earlier)
        for index, run in enumerate(stage.runs):
            done = runs_before + index + 1
            rows = ((progress.broken_in == UNBROKEN) & (progress.runs_done < done)).nonzero()[:, 0]
            # Named, not numbered: an attack draws the same alone as in the ensemble.
            job = f"{stage.name}/{repeats}/{index}"
            runner = Runner(self.data, stage.threat, gradients, Checker(self.classifier))
            jobs = self._jobs(run, job, rows, progress, firm)
            for findings in runner.run(run.method, jobs, self.batch_size):
                last = index == len(stage.runs) - 1
                outcomes, examples = self._check(runner, jobs, findings, last)
                broken, thin = outcomes.sample[outcomes.broken], 0
                if not self.unsteady:
                    firm_up(runner, outcomes, examples, firm, self.batch_size)
                    thin = int((outcomes.checked_margin[outcomes.broken] >= firm[broken]).sum())
                progress.flat_in[outcomes.sample[outcomes.zero_gradients > 0]] = len(earlier)
                progress.examples[broken] = examples.to(progress.examples)
                progress.predictions[broken] = outcomes.prediction[outcomes.broken]
                progress.broken_in[broken] = len(earlier)
                progress.runs_done[outcomes.sample] = done
                yield thin

    def _jobs(
        self, run: Restart, name: str, samples: Tensor, progress: Standing, firm: Tensor
    ) -> Jobs:
        targets = None
        if run.rival is not None:
            logits, labels = progress.clean_logits[samples], self.data.labels[samples]
            targets = nearest_rivals(logits, labels, run.rival + 1)[:, -1]
        # On an unsteady model, the first success may be luck that later steps improve on.
        enough = None if self.unsteady else firm[samples]
        return Jobs(samples, Streams.of(self.seed, samples, name), targets, enough=enough)

    def _check(self, runner: Runner, jobs: Jobs, findings: Findings, last_run: bool) -> Checked:
        outcomes = outcomes_of(findings, jobs)
        found = findings.margin <= 0  # a tie is for argmax to decide
        if not self.unsteady:
            return runner.check(outcomes, findings.point, found)
        # Two more passes of the original's, which only an unsteady model can notice: it does not
        # attack an input that a fresh draw gets wrong, and it classifies failures again too.
        x, labels = runner.fetch(outcomes.sample)
        found &= ~runner.checker.judge(x, labels).wrong
        points = findings.point.where(found[:, None], x.flatten(1))
        return runner.check(outcomes, points, found | last_run)
