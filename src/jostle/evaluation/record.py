"""What an evaluation has to tell besides its verdicts: its warnings and its progress."""

import logging

import torch
from torch import Tensor

from jostle.evaluation.notices import TEXTS
from jostle.results.measurement import Milestone
from jostle.results.notice import HARMFUL_SHARE, Notice
from jostle.runs.dispatcher import Dispatcher

_log = logging.getLogger("jostle")


class Record:
    def __init__(self, correct: Tensor, asked: Tensor, dispatcher: Dispatcher) -> None:
        self.asked, self.judged = asked, int(asked.sum())
        """Marks the samples that the question applies to, and counts them."""
        self.correct = correct & asked
        """Marks those on which the attacker has not won already."""
        self.history: list[Milestone] = []
        self.warnings: list[Notice] = []
        self._dispatcher, self._unbroken = dispatcher, self.correct.clone()

    def warn(
        self, code: str, unreliable: bool = False, now: bool = False, **values: object
    ) -> None:
        """With `now` it is also logged, for a user who may want to stop the run."""
        notice = Notice(TEXTS[code].format(**values), code, unreliable)
        if notice not in self.warnings:
            self.warnings.append(notice)
            if now and self._dispatcher.progress.leads:
                _log.warning("jostle: %s", notice)

    def matters(self, samples: Tensor | int) -> bool:
        """Whether so many samples could move the figure. A single odd one never does."""
        return int(samples) > max(1, HARMFUL_SHARE * self.judged)

    def note_progress(self, stage: str, samples: Tensor, broken: Tensor | bool = True) -> None:
        """One milestone for each stretch of one stage."""
        self._unbroken[samples] = self.correct[samples] & ~torch.as_tensor(broken)
        if self.history and self.history[-1].stage == stage:
            self.history.pop()
        standing = int(self._unbroken.sum())
        self.history.append(Milestone(stage, self._dispatcher.spent.total, standing / self.judged))
        self._dispatcher.progress.status = f" ({standing} of {self.judged} standing)"
