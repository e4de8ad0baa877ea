"""Find out what a model without gradients gives away, which decides the plan of its search."""

import torch
from torch import Tensor

from jostle.evaluation.executor import Executor
from jostle.evaluation.gradients import GradientSetup
from jostle.models.black_box import BlackBox
from jostle.parts import Corner
from jostle.parts.logits import widen
from jostle.rows import spread
from jostle.search.black_box_plans import Answers
from jostle.streams import Streams

_TRIED = 16  # samples
_ROUNDING = 1e-3  # of the change in a sample's margins


def is_declared(setup: GradientSetup) -> bool:
    """Whether the user has said that no gradient exists, and has given no surrogate."""
    parts = (part for module in setup.model.modules for part in module.modules())
    return _lacks_gradients(setup) and any(isinstance(part, BlackBox) for part in parts)


def examine(executor: Executor, samples: Tensor) -> None:
    """A function without PyTorch's weights is a black box too, if no backward pass was found."""
    setup = executor.gradients
    has_weights = any(True for module in setup.model.modules for _ in module.parameters())
    if setup.black_box or (_lacks_gradients(setup) and not has_weights):
        tried = spread(samples, _TRIED)
        setup.black_box = executor.dispatcher.driver.fit(
            lambda size: _answers(executor, tried[:size]), len(tried)
        )


def _lacks_gradients(setup: GradientSetup) -> bool:
    unguided = setup.backward == setup.plain and setup.backward.classifier is setup.model
    return unguided and setup.model.traits.gradient == "missing"


def _answers(executor: Executor, samples: Tensor) -> Answers:
    """From the two ends and the middle of a random line through a few samples' regions."""
    runner = executor.runner
    x, annotations = runner.fetch(samples)
    region, streams = executor.threat.around(x, samples), Streams.of(0, samples.to(x.device))
    ends = [region.snap(Corner()._point(region, streams.fork(end))) for end in (0, 1)]
    first, last, middle = (
        widen(runner.logits(point.view(x.shape).to(x), annotations)).double()
        for point in (*ends, region.snap((ends[0] + ends[1]) / 2))
    )
    first, last, middle = (one - one[:, :1] for one in (first, last, middle))
    if len(torch.cat([first, last, middle]).abs().unique()) <= 2:
        return "labels"
    change, bend = ((last - first).abs().amax(1), (first + last - 2 * middle).abs().amax(1))
    straight = (bend <= _ROUNDING * change).all() and change.median() > 0
    return "linear scores" if straight and not executor.threat.is_discrete else "scores"
