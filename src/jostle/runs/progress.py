"""Progress on standard error: a bar on a terminal, and a line per stage in a log."""

import time
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

_LOG_EVERY = 30.0  # seconds


class Progress:
    def __init__(self, visible: bool, leads: bool = True) -> None:
        self.leads, visible = leads, visible and leads
        """Whether this is the first rank, which alone reports."""
        self._console = Console(stderr=True, quiet=not visible, highlight=False, soft_wrap=True)
        self._bar = Bar(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not (visible and self._console.is_terminal),
        )
        self._task = self._bar.add_task("")
        self._stage, self._logged = "", 0.0
        self.status = ""
        """Shown beside the stage's name."""

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def begin(self, stage: str, total: float) -> None:
        self._bar.reset(self._task, total=total, description=f"{stage}{self.status}")
        if stage != self._stage:
            self._stage = stage
            self._log("")

    def advance(self, amount: float) -> None:
        self._bar.advance(self._task, amount)
        if time.monotonic() - self._logged > _LOG_EVERY:
            task = self._bar.tasks[0]
            left = "" if task.time_remaining is None else f", about {task.time_remaining} s left"
            self._log(f", {task.percentage:.0f} % of this round{left}")

    def _log(self, detail: str) -> None:
        self._logged = time.monotonic()
        if self._bar.disable:
            self._console.print(f"{self._stage}{self.status}{detail}", markup=False)
