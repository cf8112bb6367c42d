"""An environment's transition table, and its exact solution by dynamic programming."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from inferl.errors import BadInputError

MAX_VALUE_ITERATIONS = 100_000
RELATIVE_TOLERANCE = 1e-12


class MDP(NamedTuple):
    """A finite Markov decision process. Each array has shape [states, actions, outcomes]."""

    probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray

    @classmethod
    def of(cls, env: Any) -> "MDP":
        """Read `P[state][action]`, a list of (probability, next state, reward, terminated)."""
        env_spaces = (env.observation_space, env.action_space)
        if not (
            hasattr(env.unwrapped, "P")
            and all(isinstance(space, spaces.Discrete) and space.start == 0 for space in env_spaces)
        ):
            raise BadInputError(
                "env.id: algo.data and diagnostics.optimum need a transition table: Discrete "
                "spaces that start at 0, and an attribute P[state][action] as in FrozenLake."
            )
        shape = (int(env.observation_space.n), int(env.action_space.n))
        field_count = len(cls._fields)
        try:
            outcome_lists = [env.unwrapped.P[state][action] for state, action in np.ndindex(shape)]
            table = np.zeros((len(outcome_lists), max(map(len, outcome_lists)), field_count))
            for padded, outcomes in zip(table, outcome_lists, strict=True):
                padded[: len(outcomes)] = outcomes
        except (LookupError, TypeError, ValueError) as error:
            raise BadInputError(f"env.id: cannot read the transition table: {error!r}.") from None
        fields = table.T.swapaxes(1, 2).reshape(field_count, *shape, -1)
        probability, next_state, reward, terminated = fields
        if not np.allclose(probability.sum(2), 1):
            raise BadInputError("env.id: the probabilities in P[state][action] do not sum to 1.")
        return cls(probability, next_state.astype(np.int64), reward, terminated > 0)

    def compute_action_values(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """Map `values` v, shape [states], to q = E[r + γ v(s')], shape [states, actions]."""
        discounted_next_value = gamma * values[self.next_state] * ~self.terminated
        return np.asarray((self.probability * (self.reward + discounted_next_value)).sum(2))


def value_iteration(mdp: MDP, gamma: float) -> np.ndarray:
    """Return the optimal action values, with shape [states, actions]."""
    values = np.zeros(len(mdp.reward))
    for _ in range(MAX_VALUE_ITERATIONS):
        action_values = mdp.compute_action_values(values, gamma)
        previous_values = values
        values = action_values.max(1)
        if np.allclose(values, previous_values, RELATIVE_TOLERANCE, 0):
            return action_values
    raise BadInputError(f"Value iteration does not converge with algo.gamma={gamma}. Lower it.")


def policy_iteration(mdp: MDP, gamma: float) -> np.ndarray:
    """Return the optimal action values, using exact policy evaluation. Requires `gamma` < 1."""
    states = np.arange(len(mdp.reward))
    policy = np.zeros_like(states)
    while True:
        probability, next_state, reward, terminated = (field[states, policy] for field in mdp)
        system = np.eye(len(states))
        np.subtract.at(system, (states[:, None], next_state), gamma * probability * ~terminated)
        values = np.linalg.solve(system, (probability * reward).sum(1))
        action_values = mdp.compute_action_values(values, gamma)
        # Without a tolerance, rounding errors could alternate between equal actions indefinitely.
        advantage = action_values.max(1) - action_values[states, policy]
        improved = advantage > RELATIVE_TOLERANCE * np.abs(values).max()
        if not improved.any():
            return action_values
        policy[improved] = action_values.argmax(1)[improved]


def find_optimal_actions(action_values: np.ndarray) -> np.ndarray:
    """Return a mask, shape [states, actions], of the actions that maximize `action_values`."""
    return np.isclose(action_values, action_values.max(1, keepdims=True), rtol=1e-9, atol=0)
