from unittest.mock import patch

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from support.bandits import register_bandit

from inferl import BadInputError, load_agent, train
from inferl.app.deployment.observations import split_batch

OVERRIDES = {"net.hidden": [8], "net.backend": "torch", "net.init": "lecun", "log.progress": False}
VECTOR = spaces.Box(-1, 1, (2,))
SPACES = [
    VECTOR,
    spaces.Box(-1, 1, (1,)),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3]),
    spaces.Tuple([spaces.Discrete(3), spaces.Discrete(4)]),
    spaces.Tuple([VECTOR, VECTOR]),
    spaces.Dict(position=VECTOR, nested=spaces.Tuple([spaces.Discrete(3), VECTOR])),
]


def sample_batch(space, batch_size):
    """Return observations, and the same ones as a vector environment batches them."""
    space.seed(0)
    observations = [space.sample() for _ in range(batch_size)]
    return observations, concatenate(space, observations, create_empty_array(space, batch_size))


def make_agent(preset, space, action_space, *overrides):
    env = register_bandit(space, action_space, [space.sample()], lambda *_: 0)
    return load_agent(train(preset, OVERRIDES, env, "eval.every=None", *overrides, steps=1))


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_split_batch_distinguishes_batch_from_observation(space, batch_size):
    observations, batch = sample_batch(space, batch_size)
    np.testing.assert_equal(split_batch(space, batch), observations)
    np.testing.assert_equal(split_batch(space, observations), observations)
    assert split_batch(space, observations[0]) is None
    if isinstance(space, spaces.Tuple):
        assert split_batch(space, list(observations[0])) is None


def test_split_batch_rejects_empty_and_ragged_batches():
    with pytest.raises(BadInputError, match="empty"):
        split_batch(VECTOR, np.zeros((0, 2)))
    with pytest.raises(BadInputError, match="different lengths"):
        split_batch(spaces.Tuple([VECTOR, VECTOR]), (np.zeros((2, 2)), np.zeros((3, 2))))


@pytest.mark.parametrize(
    ("preset", "action_space", "method_names", "overrides"),
    [
        ("dvdqn", spaces.Discrete(3, start=5), "act values spread", "algo.members=2"),
        ("ppo", spaces.Box(-2, 2, (2, 3)), "act values", "algo.output_scale=1"),
    ],
)
def test_agent_batch_matches_single_observations(preset, action_space, method_names, overrides):
    agent = make_agent(preset, SPACES[-1], action_space, overrides)
    observations, batch = sample_batch(SPACES[-1], 5)
    for name in method_names.split():
        method = getattr(agent, name)
        expected = np.array([method(observation) for observation in observations])
        np.testing.assert_allclose(method(batch), expected, rtol=1e-4, atol=1e-6, strict=True)
        np.testing.assert_array_equal(method(observations), method(batch))
    select_actions = agent.module.select_greedy_actions
    with patch.object(agent.module, "select_greedy_actions", wraps=select_actions) as spy:
        assert all(map(action_space.contains, agent.act(batch)))
    assert spy.call_count == 1
