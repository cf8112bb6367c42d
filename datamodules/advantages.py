"""Generalized advantage estimation (Schulman et al., 2016), computed by TorchRL."""

import numpy as np
import torch
from torchrl.objectives.value.functional import generalized_advantage_estimate

from inferl.datamodules.interface import EnvStep


def compute_gae(
    steps: EnvStep,
    value: np.ndarray,
    next_value: np.ndarray,
    env_count: int,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """Compute A_t = δ_t + γ λ A_{t+1} within each episode, for δ_t = r_t + γ V(s_{t+1}) - V(s_t).

    V(s_{t+1}) is dropped only on termination, so truncated episodes are bootstrapped.

    Args:
        steps: The rollout. Every column has shape [time * env_count], in time-major order.
        value: V(s_t), with the same shape.
        next_value: V(s_{t+1}), with the same shape.
        env_count: The number of interleaved environments.
        gamma: The discount factor γ.
        gae_lambda: λ.

    Returns:
        The advantages, with the shape of `value`.
    """
    done = steps.terminated | steps.truncated
    columns = (value, next_value, steps.reward, done, steps.terminated)
    by_env = [torch.from_numpy(column.reshape(-1, env_count).T[..., None]) for column in columns]
    advantage, _ = generalized_advantage_estimate(gamma, gae_lambda, *by_env)
    return np.asarray(advantage[..., 0].numpy().T.ravel())
