"""Square: random search that needs no gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.attacks.base import CallableAttack
from jostle.attacks.common import shortfall
from jostle.attacks.square_sparse import propose_pixels
from jostle.attacks.square_windows import Canvas, Windows, windows_for
from jostle.engine import Asking, Probe, Task
from jostle.errors import InputError, require_count, require_positive
from jostle.parts import Corner
from jostle.rows import choose
from jostle.streams import Streams
from jostle.threat import L1, L2, LINF, Norm, Region

_GUARD = 1e-12
_SCHEDULE_LENGTH = 10_000
_SHARE_DECAY = 8


@dataclass(frozen=True)
class _Search:
    point: Tensor
    shortfall: Tensor
    proposal: Tensor


@dataclass(frozen=True, kw_only=True)
class Square(CallableAttack[_Search]):
    """The Square Attack (Andriushchenko et al., 2020). A call ends at a sample's first success.

    Each proposal redraws the perturbation in a random window, and is kept if the margin falls.
    Windows are squares over the last two axes, and earlier axes are channels. If there are not two
    such axes of at least 5 cells, as in a table or a signal, windows are intervals. Under L0 a
    proposal swaps some pixels for others, and for a patch it repaints some or moves the patch.

    Args:
        queries: The number of proposals, at one forward pass each.
        p_init: The share of the input that the first windows cover.
        rescale: Fit the shrinking of the windows, laid out for 10,000 proposals, to `queries`.
    """

    queries: int = 5000
    p_init: float = 0.8
    rescale: bool = False

    def __post_init__(self) -> None:
        require_count("queries", self.queries)
        require_positive("p_init", self.p_init)
        if self.p_init > 1:
            raise InputError(f"p_init is a share of the input, so at most 1; got {self.p_init!r}.")

    def _supports(self, norm: Norm) -> bool:
        return norm in (LINF, L2, L1) or norm.is_count

    def _length(self) -> int:
        return self.queries + 1  # the start is read too

    def _begin(self, task: Task) -> _Search:
        start = task.start_or(self._start(task.region, task.streams.fork(0)))
        return _Search(start, torch.full_like(start[:, 0], torch.inf), start)

    def _step(self, task: Task, state: _Search, step: Tensor, probe: Probe) -> Asking[_Search]:
        value = shortfall((yield from probe.logits(state.proposal)), task).to(state.shortfall)
        better = value < state.shortfall
        point = choose(better[:, None], state.proposal, state.point)
        proposal = self._propose(point, task.region, task.streams, step)
        return _Search(point, value.where(better, state.shortfall), proposal)

    def _start(self, region: Region, streams: Streams) -> Tensor:
        canvas = Canvas.of(region.shape)
        if region.norm.is_count:
            return Corner()._point(region, streams)
        if region.norm is not LINF:
            return _finish(canvas.tiling(region, streams), region)
        stripes = streams.signs(canvas.channels * canvas.width)
        signs = stripes.view(-1, canvas.channels, 1, canvas.width).repeat(1, 1, canvas.height, 1)
        return region.clip(region.center + region.radius * signs.flatten(1))

    def _propose(self, point: Tensor, region: Region, streams: Streams, step: Tensor) -> Tensor:
        if region.norm.is_count:
            share = self.p_init * (1 - step[:, None] / (self.queries + 1)) ** _SHARE_DECAY
            return propose_pixels(point, region, share, streams.fork(step + 1))
        windows = windows_for(region.shape, region.norm, self.p_init, point.dtype, point.device)
        stage = windows.stage(step * _SCHEDULE_LENGTH // self.queries if self.rescale else step)
        draws = _draws(streams, step, 5 + windows.canvas.channels)
        propose = _flip_window if region.norm is LINF else _move_mass
        signs = (draws[:, 5:, None] - 0.5).sign_().to(point.dtype)
        return propose(point, region, windows, stage, draws, signs)

    def _stops_early(self) -> bool:
        return True


def _draws(streams: Streams, step: Tensor, count: int) -> Tensor:
    """Uniform in (0, 1): the keys of `count` forks, which takes half the hashing of `uniform`."""
    branches = (step[:, None] + 1) * count + torch.arange(count, device=step.device)
    keys = Streams(streams.keys[:, None]).fork(branches).keys
    return (keys >> 9).float().add_(0.5).mul_(2.0**-23)


def _flip_window(
    point: Tensor, region: Region, windows: Windows, stage: Tensor, draws: Tensor, signs: Tensor
) -> Tensor:
    """Send each channel of one window to a corner of the ball."""
    window = windows.mask(stage, windows.place(stage, draws[:, :2]))
    cells = point.view(len(point), windows.canvas.channels, -1)
    radius = region.radius.reshape(cells.shape if region.radius.shape[1] > 1 else (-1, 1, 1))
    return cells.addcmul(window, signs * radius, value=2).flatten(1).clamp_(region.low, region.high)


def _move_mass(
    point: Tensor, region: Region, windows: Windows, stage: Tensor, draws: Tensor, signs: Tensor
) -> Tensor:
    """Empty one window, and spend its norm and any unused radius on a pattern in another."""
    norm, channels = region.norm, windows.canvas.channels
    place = windows.place(stage, draws[:, :2])
    filled = windows.mask(stage, place)
    both = torch.maximum(filled, windows.mask(stage, windows.place(stage, draws[:, 2:4])))
    move = (point - region.center).view(len(point), channels, -1)

    old, freed = move * filled, move * both
    new = old.div_(norm.size(old) + _GUARD)
    new = new.addcmul_(windows.pattern(stage, place, draws[:, 4] < 0.5), signs)
    radius, used = region.radius[:, None], norm.size(move.flatten(1))[:, None]
    if norm is L2:
        size = ((radius**2 - used**2).relu() / channels + norm.size(freed) ** 2).sqrt()
    else:
        size = (radius - used).relu() + channels * norm.size(freed)
    return _finish(
        move.sub_(freed).addcmul_(new, size / (norm.size(new) + _GUARD)).flatten(1), region
    )


def _finish(move: Tensor, region: Region) -> Tensor:
    if region.norm is L1:
        return region.project(region.center + move)
    if region.masked:
        move = move * (region.low < region.high)
    scale = region.radius / (region.norm.size(move) + _GUARD)
    return region.center.addcmul(move, scale).clamp_(region.low, region.high)
