import numpy as np
import pytest
from scipy import stats

from inferl.app.reporting import statistics


@pytest.mark.parametrize(
    ("statistic", "distribution", "seed_count", "true_value"),
    [
        (np.mean, stats.norm(3, 2), 10, 3),
        (np.mean, stats.uniform(), 6, 0.5),
        (np.mean, stats.expon(), 25, 1),
        (statistics.compute_iqm, stats.t(2), 12, 0),
    ],
)
def test_interval_has_nominal_coverage(
    statistic, distribution, seed_count, true_value, monkeypatch
):
    monkeypatch.setattr(statistics, "RESAMPLE_COUNT", 600)
    samples = distribution.rvs((300, seed_count), random_state=0)
    intervals = [statistics.estimate_interval(statistic, sample) for sample in samples]
    assert 0.91 <= np.mean([low <= true_value <= high for _, low, high in intervals]) <= 0.99


def test_probability_of_improvement_has_expected_value_and_coverage(monkeypatch):
    assert statistics.compute_probability_of_improvement(
        np.array([1, 3]), np.array([0, 1, 5])
    ) == pytest.approx(3.5 / 6)
    monkeypatch.setattr(statistics, "RESAMPLE_COUNT", 400)
    pairs = np.random.default_rng(0).normal([[0.5], [0]], size=(200, 2, 12))
    intervals = [
        statistics.estimate_interval(statistics.compute_probability_of_improvement, *pair)
        for pair in pairs
    ]
    true_value = stats.norm.cdf(0.5 / np.sqrt(2))
    assert 0.91 <= np.mean([low <= true_value <= high for _, low, high in intervals]) <= 0.99


def test_confidence_band_has_nominal_coverage():
    low, high = statistics.compute_confidence_band(np.random.default_rng(0).normal(size=(25, 600)))
    assert 0.9 <= np.mean((low < 0) & (high > 0)) <= 0.97


@pytest.mark.parametrize("seed_count", [6, 40])  # below and above MAX_DIRECT_PAIR_COUNT
def test_probability_of_improvement_matches_mann_whitney_statistic(seed_count):
    first, second = np.random.default_rng(0).integers(5, size=(2, 3, seed_count))
    expected = stats.mannwhitneyu(first, second[:, 1:], axis=1).statistic
    actual = statistics.compute_probability_of_improvement(first, second[:, 1:])
    assert actual * seed_count * (seed_count - 1) == pytest.approx(expected)
