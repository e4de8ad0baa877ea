"""What an evaluation has to tell besides its verdicts: its warnings and its progress."""

import logging
from collections import Counter, defaultdict

from torch import Tensor

from jostle.results.notice import HARMFUL_SHARE, Notice
from jostle.results.result import Milestone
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
        self.candidates: dict[str, Counter[bool]] = defaultdict(Counter)
        """For each source outside jostle, how many lay outside the threat and how many inside."""
        self._dispatcher, self._unbroken = dispatcher, self.correct.clone()

    def warn(self, notice: Notice, now: bool = False) -> None:
        """With `now` it is also logged, for a user who may want to stop the run."""
        if notice not in self.warnings:
            self.warnings.append(notice)
            if now and self._dispatcher.progress.leads:
                _log.warning("jostle: %s", notice)

    def matters(self, samples: Tensor | int) -> bool:
        """Whether so many samples could move the figure. A single odd one never does."""
        return int(samples) > max(1, HARMFUL_SHARE * self.judged)

    def note_progress(self, stage: str, samples: Tensor, broken: Tensor | bool = True) -> None:
        """One milestone for each stretch of one stage."""
        self._unbroken[samples] = self.correct[samples] ^ (self.correct[samples] & broken)
        if self.history and self.history[-1].stage == stage:
            self.history.pop()
        standing = int(self._unbroken.sum())
        self.history.append(Milestone(stage, self._dispatcher.spent.total, standing / self.judged))
        self._dispatcher.progress.status = f" ({standing} of {self.judged} standing)"
