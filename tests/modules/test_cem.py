import numpy as np
import pytest
from support.algorithm_modules import get_last_loss, make_policy_module, make_two_episodes

from inferl.datamodules.interface import TrainingCounters
from inferl.modules.cem import select_elites


@pytest.mark.parametrize(
    ("returns", "elite_fraction", "expected_indices"),
    [
        ([5, 1, 9, 3, 7, 2, 8, 4, 6, 0], 0.3, [2, 4, 6]),
        ([0, 0, 0.5, 0, 0, 0, 0.7, 0, 0, 0], 0.7, [2, 6]),
        ([9, 9, 9, 9, 1, 2], 0.3, [0, 1, 2, 3]),
        ([4, 4, 4], 0.3, [0, 1, 2]),
        ([3, 1, 2], 1.0, [0, 1, 2]),
    ],
)
def test_select_elites_returns_expected_episodes(returns, elite_fraction, expected_indices):
    is_elite = select_elites(np.array(returns), elite_fraction)
    assert np.flatnonzero(is_elite).tolist() == expected_indices


def test_cem_ranks_episodes_by_return_from_first_step():
    module = make_policy_module("cem")
    module.learn(make_two_episodes(), TrainingCounters())
    loss = get_last_loss(module)
    assert loss.policy.action.tolist() == [1, 0, 1]
    assert loss.advantage.tolist() == pytest.approx([1 / 3] * 3)
