import numpy as np
import pytest

from inferl.datamodules.advantages import compute_gae
from inferl.datamodules.interface import EnvStep


@pytest.mark.parametrize(
    ("gae_lambda", "expected"),
    [
        # δ = 1 + 0.5·4 - 2 = 1;  2 + 0.5·10 - 4 = 3 (truncated);  3 + 0.5·8 - 6 = 1;
        # 4 + 0 - 8 = -4 (terminated);  5 + 0.5·2 - 1 = 5 (end of the rollout).
        (0.0, [1, 3, 1, -4, 5]),
        (0.5, [1 + 0.25 * 3, 3, 1 - 0.25 * 4, -4, 5]),
        (1.0, [1 + 0.5 * 3, 3, 1 - 0.5 * 4, -4, 5]),
    ],
)
def test_gae_matches_expected_values(gae_lambda, expected):
    def interleave_zeros(column):
        return np.stack([column, np.zeros_like(column)], 1).ravel()

    reward, value, next_value = np.array([[1.0, 2, 3, 4, 5], [2, 4, 6, 8, 1], [4, 10, 8, 99, 2]])
    terminated, truncated = np.array([[0, 0, 0, 1, 0], [0, 1, 0, 0, 0]], bool)
    columns = reward, terminated, truncated, value, next_value
    reward, terminated, truncated, *values = map(interleave_zeros, columns)
    steps = EnvStep(None, None, reward, None, terminated, truncated, None)
    advantages = compute_gae(steps, *values, 2, 0.5, gae_lambda)
    assert advantages.tolist() == interleave_zeros(np.array(expected)).tolist()
