"""Square's proposals where pixels are counted, after Sparse-RS (Croce et al., 2022)."""

import torch
from torch import Tensor

from jostle.streams import Streams
from jostle.threat import Region
from jostle.threat.norms.l0 import L0Norm
from jostle.threat.norms.patch import PatchNorm

_INNER_VALUES = 0.2  # how often a new value lies inside its bounds, and not at one
_SHIFTS = 0.3  # how often a patch moves
_FARTHEST_SHIFT = 0.15  # of the image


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
        moved = _shifted(point, window, torch.cat(steps, 1), region, norm)
        return moved.where(shifts < _SHIFTS, fresh.where(redrawn, point))
    redrawn = norm.choose(lottery * (norm.by_pixel(region.high - region.low) > 0), count)
    kept = norm.choose(2 * redrawn + (changed > 0) * lottery, region.radius)
    return fresh.where(norm.by_value(redrawn), point).where(norm.by_value(kept), region.center)


def _shifted(
    point: Tensor, window: Tensor, draws: Tensor, region: Region, norm: PatchNorm
) -> Tensor:
    """The same picture at a place nearby."""
    height, width = norm.image
    down, right = (
        ((2 * draws - 1) * _FARTHEST_SHIFT * max(height, width)).round().long().split(1, 1)
    )
    cells = torch.arange(height * width, device=point.device)
    rows, columns = cells // width - down, cells % width - right
    source = rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)
    exists = source == rows * width + columns
    exists &= (columns >= 0) & (columns < width)
    values = point.view(len(point), norm.channels, -1)
    values = values.gather(2, source[:, None].expand_as(values)).flatten(1)
    covered = norm.by_value(window.gather(1, source) & exists)
    return values.clamp(region.low, region.high).where(covered, region.center)
