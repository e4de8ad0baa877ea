"""The best point of several runs of one attack, whether or not it is adversarial."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from jostle.devices import send
from jostle.engine.driver import Driver
from jostle.engine.jobs import Findings, Jobs
from jostle.engine.loop import Method
from jostle.engine.runner import Runner


class BestPoints:
    """Keeps one point for each sample, without checking it and without waiting for the device.

    Attributes:
        points: At first the clean inputs that were given, which are overwritten.
        margins: The margin at each point.
        stuck: Marks the samples on which every gradient was zero or NaN.
    """

    def __init__(self, runner: Runner, driver: Driver, inputs: Tensor) -> None:
        self._runner, self._driver, self.points = runner, driver, inputs
        self.margins = inputs.new_full((len(inputs),), torch.inf, dtype=torch.float64)
        self._losses = -self.margins
        self.stuck = inputs.new_ones(len(inputs), dtype=torch.bool)

    def improve(self, method: Method[Any], jobs: Jobs) -> None:
        """Run at most one job for each sample, and keep its point unless an earlier is better."""
        runner = self._runner

        def work(chosen: Tensor, batch_size: int) -> Iterator[tuple[Findings, Tensor]]:
            for found in runner.run(method, jobs, batch_size, chosen):
                samples = jobs.samples[found.job]
                yield found, runner.storable(runner.inputs(samples), samples, found.point)

        for found, points in self._driver.run(work, torch.arange(len(jobs))):
            rows = send(jobs.samples[found.job], self.points.device)
            margins, losses = found.margin.to(self.margins), found.loss.to(self.margins)
            by_loss = jobs.keep == "loss"
            worse = losses <= self._losses[rows] if by_loss else margins > self.margins[rows]
            whole_row = worse.view(-1, *[1] * (points.ndim - 1))
            self.points[rows] = self.points[rows].where(whole_row, points.to(self.points))
            self.margins[rows] = self.margins[rows].where(worse, margins)
            self._losses[rows] = self._losses[rows].where(worse, losses)
            useless = found.zero_gradients + found.nan_gradients
            self.stuck[rows] &= ((useless == found.gradients) & (useless > 0)).to(rows.device)
