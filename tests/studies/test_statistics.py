import pytest
import torch

from jostle.report.paired import paired_difference
from jostle.studies.rows import accuracy


def test_the_spread_is_the_sample_standard_deviation():
    hits = torch.tensor([[1, 1, 1, 0], [1, 0, 0, 0]]).bool()
    assert str(accuracy(hits)) == "50.00 ± 35.36"
    assert str(accuracy(hits[0])) == "75.00"


@pytest.mark.parametrize(("gained", "lost", "count"), [(0, 0, 50), (4, 0, 1000), (7, 30, 200)])
def test_a_paired_interval_is_bonett_and_prices(gained, lost, count):
    index = torch.arange(count)
    value = paired_difference(index < gained, index >= count - lost)
    up, down = (gained + 1) / (count + 2), (lost + 1) / (count + 2)
    half = 1.959964 * ((up + down - (up - down) ** 2) / (count + 2)) ** 0.5
    assert value.mean == pytest.approx(100 * (gained - lost) / count)
    assert value.interval == pytest.approx((100 * (up - down - half), 100 * (up - down + half)))


def test_repeating_a_run_does_not_narrow_the_interval():
    first, second = torch.arange(100) < 40, torch.arange(100) < 30
    assert paired_difference(first.expand(5, -1), second) == paired_difference(first, second)
