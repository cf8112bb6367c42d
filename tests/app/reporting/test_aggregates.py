import itertools

import numpy as np
import pytest
from scipy import stats

from inferl.app.reporting import aggregates, statistics
from inferl.app.reporting.verdicts import compute_verdicts

SCORES = {
    "small": {"a": np.array([0.0, 1, 2, 3]), "b": np.array([2.0, 4, 8, 10]), "c": np.array([99.0])},
    "large": {"a": np.array([100.0, 200, 300, 400]), "b": np.array([0.0, 500, 600, 1000])},
}


def test_aggregates_have_closed_form_values():
    overall = [verdict for verdict in compute_verdicts(SCORES) if verdict.task is None]
    aggregate = aggregates.aggregate_scores(SCORES, {}, overall)
    assert aggregate.score_ranges == {"small": (0, 10), "large": (0, 1000)}
    # The middle halves are 0.1, 0.2, 0.2, 0.3 and 0.4, 0.5, 0.6, 0.8.
    iqms = {arm: iqm.value for arm, iqm in aggregate.iqms.items()}
    assert iqms == pytest.approx({"a": 0.2, "b": 0.575})
    ((verdict, difference, probability),) = aggregate.comparisons
    assert (verdict.first, difference.value) == ("b", pytest.approx(0.375))
    assert probability.value == pytest.approx((14.5 / 16 + 12 / 16) / 2)
    thresholds, fractions, *_ = aggregate.profiles["b"]
    assert np.interp([-0.01, 0.3, 0.7, 1.01], thresholds, fractions) == pytest.approx(
        [1, 6 / 8, 3 / 8, 0]
    )


def test_given_ranges_replace_observed_ones():
    aggregate = aggregates.aggregate_scores(SCORES, {"small": (-1, 1), "large": (0, 100)}, [])
    np.testing.assert_allclose(aggregate.samples["a"], [[0.5, 1, 1.5, 2], [1, 2, 3, 4]])


def test_task_with_equal_scores_is_tie():
    scores = {**SCORES, "solved": {"a": np.ones(4), "b": np.ones(4)}}
    assert aggregates.aggregate_scores(scores, {}, []).samples["a"][-1].tolist() == [0.5] * 4


def test_bootstrap_resamples_within_tasks():
    samples = [np.zeros(4), np.ones(4)]  # only mixing the tasks would change an estimate
    interval = statistics.estimate_interval(statistics.compute_pooled_iqm, *samples, task_count=2)
    assert interval == (0.5, 0.5, 0.5)
    profile = aggregates.compute_profile([np.zeros(2), np.ones(8)], np.array([0.5]))
    assert np.concatenate(profile) == pytest.approx([0.5] * 4)


def test_band_matches_enumerated_stratified_bootstrap():
    samples = np.random.default_rng(0).normal(size=(2, 4))
    first, second = (np.mean(list(itertools.product(sample, repeat=4)), 1) for sample in samples)
    means = np.add.outer(first, second) / 2
    band = statistics.compute_confidence_band(*samples[:, :, None])
    assert [np.mean(means <= bound) for bound in band] == pytest.approx([0.025, 0.975], abs=0.01)


def test_stratified_interval_has_nominal_coverage(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLE_COUNT", 400)
    centers = np.linspace(-1, 1, 4)[:, None]  # by symmetry, the true IQM is 0
    intervals = [
        statistics.estimate_interval(statistics.compute_pooled_iqm, *study, task_count=4)
        for study in stats.norm(centers).rvs((200, 4, 5), random_state=0)
    ]
    assert 0.91 <= np.mean([low <= 0 <= high for _, low, high in intervals]) <= 0.99
