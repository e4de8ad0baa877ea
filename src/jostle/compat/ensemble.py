"""Run the planned attacks in turn, each on the samples that are still correct."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.compat import checks
from jostle.compat.log import Log
from jostle.compat.plan import Run, Stage
from jostle.compat.progress import UNBROKEN, WRONG_ALREADY, Progress, StateFile
from jostle.engine import Findings, Task, in_batches, run_jobs
from jostle.models.classifier import Classifier
from jostle.models.reader import Reader
from jostle.parts.logits import nearest_rivals
from jostle.streams import Streams

_CLEAR_MARGIN = -1e-3
"""A run stops here and not at 0, so that its example stays wrong in a batch of another size."""


@dataclass(frozen=True)
class Ensemble:
    classifier: Classifier
    x: Tensor
    y: Tensor
    seed: int
    batch_size: int
    unsteady: bool
    """Whether the model is random, or in training mode."""
    log: Log

    def run(self, stages: Sequence[Stage], progress: Progress, state: StateFile | None) -> None:
        began, clean = time.monotonic(), progress.accuracy_after(WRONG_ALREADY)
        self.log.say(f"initial accuracy: {clean:.2%}")
        after: dict[str, float] = {}
        try:
            for number, stage in enumerate(stages):
                earlier = stages[:number]
                for _ in self._attack(stage, earlier, progress):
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

    def _attack(self, stage: Stage, earlier: Sequence[Stage], progress: Progress) -> Iterator[None]:
        """Yields whenever `progress` has moved on."""
        runs_before = sum(len(other.runs) for other in earlier)
        repeats = sum(other.name == stage.name for other in earlier)
        for index, run in enumerate(stage.runs):
            done = runs_before + index + 1
            rows = ((progress.broken_in == UNBROKEN) & (progress.runs_done < done)).nonzero()[:, 0]
            # Named, not numbered: an attack draws the same alone as in the ensemble.
            job = f"{stage.name}/{repeats}/{index}"
            for findings in self._search(stage, run, job, rows, progress):
                samples = rows[findings.job]
                last = index == len(stage.runs) - 1
                self._judge(stage, len(earlier), last, samples, findings, progress)
                progress.runs_done[samples] = done
                yield

    def _search(
        self, stage: Stage, run: Run, job: str, rows: Tensor, progress: Progress
    ) -> Iterator[Findings]:
        device = self.classifier.device

        def load(jobs: Tensor) -> Task:
            samples, targets = rows[jobs], None
            labels = self.y[samples]
            if run.rival is not None:
                rivals = nearest_rivals(progress.clean_logits[samples], labels, run.rival + 1)
                targets = rivals[:, -1].to(device)
            # On an unsteady model, the first success may be luck that later steps improve on.
            enough = None if self.unsteady else torch.full((len(jobs),), _CLEAR_MARGIN)
            return Task(
                stage.threat.around(self.x[samples].to(device), samples),
                labels.to(device),
                Streams.of(self.seed, samples.to(device), job),
                targets,
                enough=None if enough is None else enough.to(device),
            )

        reader = Reader(self.classifier, self.classifier.passes)
        found = run_jobs(run.method, len(rows), load, reader, self.batch_size)
        return in_batches(found, self.batch_size)

    def _judge(
        self,
        stage: Stage,
        number: int,
        last_run: bool,
        samples: Tensor,
        findings: Findings,
        progress: Progress,
    ) -> None:
        """Keep the candidates that are allowed and that the model gets wrong when asked again."""
        progress.flat_in[samples[findings.zero_gradients.cpu() > 0]] = number
        found = findings.margin <= 0  # a tie is for argmax to decide
        # Two more passes of the original's, which only an unsteady model can notice: it does not
        # attack an input that a fresh draw gets wrong, and it classifies failures again too.
        if self.unsteady:
            redrawn = self.classifier(self.x[samples]).argmax(1).cpu()
            found &= (redrawn == self.y[samples]).to(found.device)
        asked = found | (self.unsteady and last_run)
        if not asked.any():
            return
        samples = samples[asked.cpu()]
        x = self.x[samples].to(self.classifier.device)
        region = stage.threat.around(x, samples)
        points = region.snap(findings.point[asked]).where(found[asked, None], region.center)
        candidates = points.to(x.dtype).view(x.shape)
        predictions = self.classifier(candidates).argmax(1).cpu()
        broken = stage.threat.admits(x, candidates, samples).cpu() & (
            predictions != self.y[samples]
        )
        progress.examples[samples[broken]] = candidates[broken].to(progress.examples.device)
        progress.predictions[samples[broken]] = predictions[broken]
        progress.broken_in[samples[broken]] = number
