"""The subset that --limit takes."""

import pytest
import torch

from jostle.data.loading import as_samples
from jostle.data.subset import limit
from jostle.errors import InputError
from tests.data.files import everything

X = torch.arange(1000.0)[:, None]
SORTED = torch.arange(1000) // 100
SHUFFLED = SORTED[torch.randperm(1000, generator=torch.Generator().manual_seed(0))]


def test_mixed_data_gives_its_first_samples():
    subset = limit(as_samples((X, SHUFFLED)), 30)
    assert subset.origin.tolist() == list(range(30))
    assert subset.selection == "the first 30 of 1000"


@pytest.mark.parametrize("y", [SORTED, SORTED * 7 % 10, torch.arange(1000)])
def test_sorted_data_gives_a_draw_from_all_of_it(y):
    subset = limit(as_samples((X, y)), 100)
    assert (subset.origin // 100).unique().tolist() == list(range(10))
    assert everything(subset).equal(X[subset.origin])
    assert subset.labels.equal(y[subset.origin])


def test_the_draw_is_the_documented_one():
    # for i in $(seq 0 999); do echo $(printf $i | sha256sum) $i; done | sort | head -4
    samples = as_samples((X, SORTED))
    assert limit(samples, 4).origin.tolist() == [245, 286, 671, 886]


def test_a_subset_of_a_subset_remembers_the_full_set():
    inner = limit(limit(as_samples((X, SORTED)), 500), 20)
    assert everything(inner).equal(X[inner.origin])


def test_the_ends_of_the_range():
    samples = as_samples((X[:2], SORTED[:2]))
    assert limit(samples, 2) is samples
    assert samples.origin is None
    assert len(limit(samples, 1)) == 1
    with pytest.raises(InputError, match="at least 1"):
        limit(samples, 0)
