import itertools

import numpy as np
import pytest
from scipy import stats

from inferl.app.reporting import statistics, verdicts


def list_outcomes(scores):
    return [verdict.outcome for verdict in verdicts.compute_verdicts(scores)]


def test_welch_test_and_interval_match_scipy():
    first, second = np.array([1.0, 4, 2, 9, 3]), np.array([0.1, 0.3, -0.2, 0.5, 0.2, 0.0, 1])
    expected = stats.ttest_ind(first, second, equal_var=False)
    assert verdicts.compute_welch_p_value(first, second) == pytest.approx(expected.pvalue)
    _, *bounds = statistics.estimate_difference(first, second)
    assert bounds == pytest.approx(list(expected.confidence_interval()))


def test_constant_scores_differ_only_beyond_rounding():
    assert list_outcomes({"task": {"a": np.full(7, 0.1), "b": np.full(6, 0.1)}}) == ["not clear"]
    assert list_outcomes({"task": {"a": np.zeros(5), "b": np.ones(5)}}) == ["clear"]


def test_holm_correction_is_monotonic_and_counts_withheld_comparisons():
    adjusted = verdicts.adjust_p_values(np.array([0.04, np.nan, 0.01, 0.011, 0.6]))
    np.testing.assert_allclose(adjusted, [0.12, np.nan, 0.05, 0.05, 1])


def test_stratified_p_value_uses_permutation_variance():
    tasks = [([3, 1, 1], [0, 1]), ([7, 9], [8, 2, 2, 5])]

    def enumerate_probabilities(first, second):
        return [
            np.mean(
                [(np.sign(x - y) + 1) / 2 for x in order[: len(first)] for y in order[len(first) :]]
            )
            for order in itertools.permutations(first + second)
        ]

    first_task, second_task = (enumerate_probabilities(*task) for task in tasks)
    means = np.add.outer(first_task, second_task) / 2  # the first permutation is the identity
    samples = [np.array(task[index]) for index in (0, 1) for task in tasks]
    assert statistics.compute_mean_improvement(*samples) == pytest.approx(means[0, 0])
    expected = 2 * stats.norm.sf((means[0, 0] - 0.5) / means.std())
    assert verdicts.compute_stratified_p_value(samples) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arm_count", "seed_count", "expected"),
    [(2, 3, "withheld"), (4, 4, "clear"), (5, 4, "withheld"), (7, 5, "clear"), (8, 5, "withheld")],
)
def test_required_seeds_grow_with_comparisons(arm_count, seed_count, expected):
    scores = {str(index): 1000.0 * index + np.arange(seed_count) for index in range(arm_count)}
    assert set(list_outcomes({"task": scores})) == {expected}


def test_correction_covers_other_tasks():
    pair = {"a": np.arange(5.0) + 3, "b": np.arange(5.0)}  # t = 3 and p = 0.017
    assert list_outcomes({"first": pair}) == ["clear"]
    other_pair = {"c": np.arange(5.0), "d": np.arange(5.0)}
    assert list_outcomes({"first": pair, "second": other_pair}) == ["not clear"] * 2


def test_small_lead_in_every_task_is_clear_only_over_all_tasks():
    scores = {str(index): {"a": np.arange(5.0), "b": np.arange(5.0) + 2} for index in range(6)}
    *by_task, overall = verdicts.compute_verdicts(scores)
    assert {verdict.outcome for verdict in by_task} == {"not clear"}
    assert (overall.task, overall.first, overall.outcome) == (None, "b", "clear")


def test_winning_most_pairs_with_lower_mean_is_not_clear():
    pair = {"a": np.array([-99.0, 5, 6, 7, 8]), "b": np.arange(5.0)}
    overall = verdicts.compute_verdicts({str(index): pair for index in range(30)})[-1]
    assert (overall.first, overall.p_value) == ("a", 1)


def test_equal_arms_rarely_have_winner():
    studies = np.random.default_rng(0).normal(size=(300, 4, 5))
    outcomes = [list_outcomes({"task": dict(zip("abcd", study, strict=True))}) for study in studies]
    assert np.mean(["clear" in study_outcomes for study_outcomes in outcomes]) <= 0.05
