"""Square's proposals where pixels are counted, after Sparse-RS (Croce et al., 2022)."""

import torch
from torch import Tensor

from jostle.streams import Streams
from jostle.threat import Region
from jostle.threat.norms import L0Norm, PatchNorm

_INNER_VALUES = 0.2  # how often a new value lies inside its bounds, and not at one
_SHIFTS = 0.3  # how often a patch moves
_NEAR = 0.1  # of the image: half of those moves go no farther


def propose_pixels(point: Tensor, region: Region, share: Tensor, streams: Streams) -> Tensor:
    """Redraw about `share` of the changed pixels, and at least one."""
    norm, (values, places, choices) = region.norm, (streams.fork(n) for n in range(3))
    assert isinstance(norm, L0Norm)
    inner, shifts, *steps = choices.uniform(4).split(1, 1)
    levels = values.uniform(region.width).to(point)
    fresh = region.low.lerp(region.high, levels.where(inner < _INNER_VALUES, levels.round()))
    changed = norm.by_pixel((point - region.center).abs())
    lottery, count = places.uniform(changed.shape[1]), (share * region.radius).ceil()
    if isinstance(norm, PatchNorm):
        window = norm.choose(changed + 1e-6 * lottery, region.radius)
        redrawn = norm.by_value(L0Norm().choose(lottery * window, count))
        far = (2 * torch.cat(steps, 1) - 1) * (_NEAR + (1 - _NEAR) * (shifts < _SHIFTS / 2))
        moved = _shifted(point, window, far, region, norm)
        return moved.where(shifts < _SHIFTS, fresh.where(redrawn, point))
    redrawn = norm.choose(lottery * (norm.by_pixel(region.high - region.low) > 0), count)
    kept = norm.choose(2 * redrawn + (changed > 0) * lottery, region.radius)
    return fresh.where(norm.by_value(redrawn), point).where(norm.by_value(kept), region.center)


def _shifted(point: Tensor, window: Tensor, far: Tensor, region: Region, norm: PatchNorm) -> Tensor:
    """The same picture, moved down and right by the shares `far` of the image, or to its edge."""
    (height, width), first = norm.image, window.int().argmax(1, keepdim=True)
    top, left = first // width, first % width
    down, right = (far * max(height, width)).round().long().split(1, 1)
    down = (top + down).clamp(0, height - norm.sides[0]) - top
    right = (left + right).clamp(0, width - norm.sides[1]) - left
    cells = torch.arange(height * width, device=point.device)
    source = (cells - down * width - right) % len(cells)
    values = point.view(len(point), norm.channels, -1)
    values = values.gather(2, source[:, None].expand_as(values)).flatten(1)
    covered = norm.by_value(window.gather(1, source))
    return values.clamp(region.low, region.high).where(covered, region.center)
