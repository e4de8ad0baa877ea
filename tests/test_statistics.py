import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jostle.results.statistics import mcnemar_p_value, most_unseen, sample_size, wilson_interval

counts = st.integers(1, 3000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))


@given(counts)
def test_the_interval_is_wilsons(pair):
    expected = stats.binomtest(*pair).proportion_ci(method="wilson")
    assert wilson_interval(*pair) == pytest.approx(tuple(expected), abs=1e-9)


@given(counts)
def test_the_paired_test_is_an_exact_binomial_test(pair):
    k, n = pair
    assert mcnemar_p_value(k, n - k) == pytest.approx(stats.binomtest(k, n).pvalue, abs=1e-9)


@given(counts)
def test_the_audit_bound_is_the_hypergeometric_one(pair):
    drawn, population = pair
    bound = most_unseen(population, drawn)
    assert stats.hypergeom.pmf(0, population, bound, drawn) > 0.05 - 1e-9
    if bound < population:
        assert stats.hypergeom.pmf(0, population, bound + 1, drawn) <= 0.05 + 1e-9


@given(counts, st.sampled_from([0.025, 0.003125]))
def test_a_check_draws_just_enough_to_bound_what_it_may_miss(pair, risk):
    tolerated, population = pair[0] // 20, pair[1]
    size = sample_size(population, tolerated, risk)
    assert stats.hypergeom.pmf(0, population, tolerated + 1, size) <= risk + 1e-9
    assert size == 1 or stats.hypergeom.pmf(0, population, tolerated + 1, size - 1) > risk - 1e-9
