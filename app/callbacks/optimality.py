"""Compares an agent with the optimum of its environment's transition table."""

from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from inferl.app.callbacks.base import ExperimentCallback
from inferl.app.deployment.agent import Agent
from inferl.datamodules.envs.factory import make_env
from inferl.datamodules.envs.isolation import run_isolated
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.interface import MASKED_VALUE, append_masks
from inferl.datamodules.mdp import MDP, find_optimal_actions, value_iteration
from inferl.errors import BadInputError
from inferl.modules.policy_gradient import PolicyGradientAlgorithm
from inferl.seeding import seed_construction

# Each action's offset on a grid, as (x, y).
LEFT = (-1, 0)
DOWN = (0, 1)
RIGHT = (1, 0)
UP = (0, -1)


class OptimalityMetrics(ExperimentCallback):
    """Provides the thesis's Equations 4.3 to 4.5, as means over all states."""

    def __init__(self, agent: Agent) -> None:
        config = agent.config
        if config.algo.gamma == 1:
            raise BadInputError(
                "diagnostics.optimum needs algo.gamma below 1. "
                "At 1, a policy that never ends an episode can be optimal."
            )

        def read_table() -> tuple[MDP, dict[str, Any] | None, np.ndarray | None]:
            with seed_construction(config.seed), closing(make_env(config.env)) as env:
                mdp = MDP.of(env)
                masks = _read_masks(env.unwrapped, agent.spaces, len(mdp.reward))
                return mdp, _read_grid_layout(env.unwrapped), masks

        self._agent = agent
        mdp, self._grid_layout, self._masks = run_isolated(config.env, read_table)
        if self._masks is not None:
            mdp = mdp._replace(reward=np.where(self._masks[..., None], mdp.reward, MASKED_VALUE))
        optimal_q_values = value_iteration(mdp, config.algo.gamma)
        self._optimal_values = optimal_q_values.max(1)
        self._is_optimal = find_optimal_actions(optimal_q_values)  # shape [states, actions]
        self._observations = np.array(list(map(agent.spaces.encode, range(len(optimal_q_values)))))

    def collect_metrics(self) -> dict[str, float]:
        values, actions = self._evaluate_states()
        is_wrong = ~self._is_optimal[np.arange(len(actions)), actions]
        metrics = {"optimal_policy_loss": is_wrong.mean(), "wrong_states": is_wrong.sum()}
        if values is not None:
            metrics["optimal_value_loss"] = np.square(values - self._optimal_values).mean()
        if isinstance(module := self._agent.module, PolicyGradientAlgorithm):
            states, optimal_actions = self._is_optimal.nonzero()
            inputs = self._agent.normalizer.normalize_observations(self._observations[states])
            optimal_probs = 1 / self._is_optimal.sum(1)[states]
            if self._masks is not None:
                optimal_actions = append_masks(optimal_actions, self._masks[states])
            log_probs = module.compute_log_probs(inputs, optimal_actions.copy())
            metrics["optimal_cross_entropy"] = -(optimal_probs @ log_probs) / len(actions)
        return {name: value.item() for name, value in metrics.items()}

    def build_grid_data(self) -> dict[str, Any] | None:
        """Return the content of grid.json, or None if the states do not form a grid."""
        if self._grid_layout is None:
            return None
        values, actions = self._evaluate_states()
        is_greedy = np.eye(self._is_optimal.shape[1], dtype=bool)[actions]
        return {
            **self._grid_layout,
            "optimum": {
                "values": self._optimal_values.tolist(),
                "actions": self._is_optimal.tolist(),
            },
            "learnt": {
                "values": None if values is None else values.tolist(),
                "actions": is_greedy.tolist(),
            },
        }

    def _evaluate_states(self) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the agent's values, if it has any, and its greedy actions. Shapes [states]."""
        module = self._agent.module
        normalizer = self._agent.normalizer
        inputs = normalizer.normalize_observations(self._observations)
        actions = np.array(self._agent.select_greedy_actions(inputs, self._masks))
        if not module.has_value_function:
            return None, actions
        values = module.predict_values(inputs)
        if values.ndim == 2:
            values = values[np.arange(len(actions)), actions]
        return values.astype(float) * normalizer.reward_scale, actions


def _read_masks(env: Any, spaces: SpaceCodec, state_count: int) -> np.ndarray | None:
    """Return the masks [states, actions], if `env` is Taxi, which has them for any state."""
    parser = spaces.mask_parser
    if parser is None or not isinstance(env, TaxiEnv):
        return None
    return np.array([parser.parse_mask(env.action_mask(state)) for state in range(state_count)])


def _read_grid_layout(env: Any) -> dict[str, Any] | None:
    """Return a letter for each cell and an offset for each action, if `env` is a known grid."""
    if isinstance(env, FrozenLakeEnv):
        cells = ["".join(row).replace("F", " ") for row in np.asarray(env.desc).astype(str)]
        return {"cells": cells, "moves": [LEFT, DOWN, RIGHT, UP]}
    if isinstance(env, CliffWalkingEnv):
        row_count, column_count = env.shape
        cells = [*[" " * column_count] * (row_count - 1), f"S{'H' * (column_count - 2)}G"]
        return {"cells": cells, "moves": [UP, RIGHT, DOWN, LEFT]}
    return None
