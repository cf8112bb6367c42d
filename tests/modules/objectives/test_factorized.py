import itertools

import numpy as np
import pytest
from scipy.special import softmax
from support.helpers import make_backend

from inferl.datamodules.interface import append_masks
from inferl.modules.backend import ops
from inferl.modules.backend.portable import portable
from inferl.modules.objectives.factorized import FactorLayout, combine_masks

SIZES = (2, 4, 3)
LOGITS = np.array([0.5, -1, 1, 3, 0, -0.5, -2, -1, -1.5])
MASK = np.array([1, 1, 1, 0, 1, 1, 1, 0, 1], bool)


@pytest.mark.parametrize("mask", [None, MASK])
def test_samples_follow_product_of_softmaxes(mask):
    layout = FactorLayout(SIZES, make_backend("torch"))
    logits = LOGITS if mask is None else np.where(mask, LOGITS, -np.inf)
    expected = np.einsum("i,j,k->ijk", *map(softmax, np.split(logits, [2, 6])))
    sample_count = 50_000
    samples = layout.select_indices(
        np.tile(LOGITS, (sample_count, 1)), mask, np.random.default_rng(0)
    )
    counts = np.zeros(SIZES)
    np.add.at(counts, tuple(samples.T), 1)
    np.testing.assert_allclose(counts / sample_count, expected, atol=0.008)
    assert not counts[expected == 0].any()
    (greedy_indices,) = layout.select_indices(LOGITS[None], mask)
    assert expected[tuple(greedy_indices)] == expected.max()


def test_joint_mask_requires_every_factor():
    expected = list(map(all, itertools.product(*np.split(MASK, [2, 6]))))
    assert combine_masks(MASK[None], SIZES).tolist() == [expected]


@portable
def evaluate_distribution(distribution, output):
    subset = distribution.select_rows(ops.arange_rows(output))
    values = subset.compute_log_prob(output) + subset.compute_entropy(output)
    return values, subset.compute_score(output) + subset.compute_entropy_gradient(output)


def test_numba_matches_torch():
    """test_losses.py compares the torch back end with autograd."""
    action = append_masks([[0, 2, 2], [1, 1, 1]], np.array([MASK, np.ones_like(MASK)]))
    results = []
    for backend in map(make_backend, ["compiled", "torch"]):
        distribution = FactorLayout(SIZES, backend).make_distribution(action)
        output = backend.as_float_array(np.array([LOGITS, -LOGITS]))
        values, gradient = backend.call(evaluate_distribution, distribution, output)
        results.append(np.column_stack([values, gradient]))
    np.testing.assert_allclose(*results, atol=1e-12)
