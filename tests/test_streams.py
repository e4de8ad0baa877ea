import pytest
import torch
from scipy import stats

from jostle.streams import Streams


def test_a_row_does_not_depend_on_its_company():
    together = Streams.of(3, torch.arange(50), "job").fork(torch.arange(50) % 7).normal(20)
    alone = Streams.of(3, torch.tensor([33]), "job").fork(33 % 7).normal(20)
    assert together[33].equal(alone[0])


@pytest.mark.parametrize(("draw", "law"), [("uniform", "uniform"), ("normal", "norm")])
@pytest.mark.parametrize(("rows", "width"), [(1, 20_000), (20_000, 1), (150, 150)])
def test_draws_follow_their_distribution(draw, law, rows, width):
    values = getattr(Streams.of(0, torch.arange(rows)), draw)(width)
    assert stats.kstest(values.flatten(), law).pvalue > 0.001


def test_seeds_samples_jobs_and_forks_are_uncorrelated():
    sample = torch.arange(2)
    base = Streams.of(0, sample)
    streams = [base, base.fork(0), base.fork(1), Streams.of(1, sample), Streams.of(0, sample, "b")]
    correlations = torch.corrcoef(torch.cat([stream.normal(20_000) for stream in streams]))
    assert (correlations - torch.eye(10)).abs().max() < 0.03
