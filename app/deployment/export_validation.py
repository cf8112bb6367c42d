"""Checks an exported model against its agent."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from inferl.app.deployment.agent import Agent
from inferl.app.deployment.masks import parse_masks, replace_with_valid_masks
from inferl.app.deployment.observations import nest_leaf_values
from inferl.app.deployment.torch_policy import TorchPolicy
from inferl.datamodules.envs.action_masks import MASK_KEY
from inferl.datamodules.envs.actions import BoxDecoder, FactorizedDecoder
from inferl.datamodules.envs.scaling import get_bounds, iterate_leaves
from inferl.datamodules.interface import MASKED_VALUE

BATCH_SIZES = (1, 7)  # neither is the size that the model is traced with
TOLERANCE = 1e-3  # relative to an output's largest value, or to 1

# Maps a batch for each input to a batch for each output, both by name.
type ModelFunction = Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]


class ExportError(Exception):
    """The policy cannot be traced, or the result does not compute what the agent does."""


def validate_model(run_model: ModelFunction, policy: TorchPolicy) -> None:
    """Raise ExportError unless `run_model`, the export of `policy`, agrees with the agent."""
    generator = np.random.default_rng(0)
    for batch_size in BATCH_SIZES:
        batch = _sample_inputs(policy, batch_size, generator)
        try:
            outputs = run_model(batch)
        except ExportError:
            raise
        except Exception as error:  # an invalid graph can fail in any operation
            raise ExportError(f"the model fails on a batch of {batch_size}: {error}") from None
        _validate_actions(policy, batch, outputs["action"])
        for name in policy.output_names[1:]:
            if not _matches_agent(policy.agent, batch, name, outputs[name]):
                raise ExportError(f"the model's output {name} differs from the agent's.")


def find_inconsistent_outputs(policy: TorchPolicy) -> list[str]:
    """Return the outputs besides `action` in which `policy` differs from its agent."""
    batch = _sample_inputs(policy, max(BATCH_SIZES), np.random.default_rng(0))
    _, *outputs = policy(*map(torch.tensor, batch.values()))
    return [
        name
        for name, output in zip(policy.output_names[1:], outputs, strict=True)
        if not _matches_agent(policy.agent, batch, name, output.numpy())
    ]


def _matches_agent(
    agent: Agent, batch: dict[str, np.ndarray], name: str, actual: np.ndarray
) -> bool:
    """Return whether `actual` is the agent's output `name` for `batch`."""
    if name in ("q_values", "value"):
        expected = _call_per_row(agent.values, agent, batch)
    else:
        observations = nest_leaf_values(agent.spaces.encode.space, iter(batch.values()))
        expected = agent.module(observations).numpy(force=True)
        rows = _split_observations(agent, batch)
        masks = parse_masks(agent.spaces, rows, batch.get(MASK_KEY), is_batch=True)
        expected = expected if masks is None else agent.module.mask_outputs(expected, masks)
    tolerance = _compute_tolerance(expected)
    return actual.shape == expected.shape and np.allclose(
        actual, expected.astype(actual.dtype), rtol=0, atol=tolerance
    )


def _validate_actions(
    policy: TorchPolicy, batch: dict[str, np.ndarray], actions: np.ndarray
) -> None:
    """Require that `actions` and the agent's both decode the network's output, within tolerance.

    Equality would be too strict: rounding may break a tie, or be amplified by the decoder.
    """
    agent = policy.agent
    decoder = agent.spaces.decode
    expected_actions = _call_per_row(agent.act, agent, batch)
    if actions.shape != expected_actions.shape:
        raise ExportError(f"action has shape {actions.shape}; expected {expected_actions.shape}.")
    outputs = policy.compute_outputs(list(map(torch.tensor, batch.values())))[1].numpy()
    tolerance = _compute_tolerance(outputs)

    def is_decoding(action: Any, output: np.ndarray) -> bool:
        if isinstance(decoder, BoxDecoder):
            low = decoder(output - tolerance)
            high = decoder(output + tolerance)
            return bool(np.all((low <= action) & (action <= high)))
        if isinstance(decoder, FactorizedDecoder) and not policy.has_joint_outputs:
            indices = np.subtract(action, decoder.start, dtype=np.int64).ravel().tolist()
            factors = np.split(output, np.cumsum(decoder.sizes)[:-1])
            return all(
                index in np.flatnonzero(logits >= logits.max() - tolerance)
                for index, logits in zip(indices, factors, strict=True)
            )
        best_indices = np.flatnonzero(output >= output.max() - tolerance)
        return any(np.array_equal(decoder(index), action) for index in best_indices.tolist())

    for action, expected, output in zip(actions, expected_actions, outputs, strict=True):
        if not (is_decoding(action, output) and is_decoding(expected, output)):
            raise ExportError(f"the model's action is {action}, and the agent's is {expected}.")


def _compute_tolerance(values: np.ndarray) -> float:
    return TOLERANCE * float(np.abs(values[values > MASKED_VALUE / 2]).max(initial=1.0))


def _call_per_row(
    method: Callable[..., Any], agent: Agent, batch: dict[str, np.ndarray]
) -> np.ndarray:
    """Return the results of the agent's `method` for each observation and its mask."""
    observations = _split_observations(agent, batch)
    pairs = zip(observations, batch.get(MASK_KEY, [None] * len(observations)), strict=True)
    return np.array([method(observation, action_mask=mask) for observation, mask in pairs])


def _split_observations(agent: Agent, batch: dict[str, np.ndarray]) -> list[Any]:
    space = agent.spaces.encode.space
    return [nest_leaf_values(space, iter(row)) for row in zip(*batch.values(), strict=True)]


def _sample_inputs(
    policy: TorchPolicy, batch_size: int, generator: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return a batch for each of `policy.leaves`."""
    codec = policy.agent.spaces
    batch = _sample_observations(policy.agent, batch_size, generator)
    if MASK_KEY in policy.leaves:
        batch[MASK_KEY] = np.empty((batch_size, codec.mask_size), bool)
    if policy.mask_names:
        replace_with_valid_masks(codec, [batch[name] for name in policy.mask_names], generator)
    return batch


def _sample_observations(
    agent: Agent, batch_size: int, generator: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return a batch for each leaf, in the range where the network's inputs are of order 1."""
    encoder = agent.spaces.encode
    normalizer = agent.normalizer
    encoded = generator.uniform(-1, 1, (batch_size, encoder.size))
    if (
        normalizer.normalizes_observations
        and normalizer.inverse_std.all()
        and not encoder.is_transposed
    ):
        center = (
            normalizer.center if normalizer.float64_center is None else normalizer.float64_center
        )
        encoded = center + encoded / normalizer.inverse_std
    raw = encoder.scaling.center + encoder.scaling.width * encoded
    batch = {}
    dtypes = agent.spaces.dtypes["observation"]
    for (name, leaf), dtype in zip(iterate_leaves(encoder.space), dtypes, strict=True):
        columns, raw = np.split(raw, [spaces.flatdim(leaf)], axis=1)
        if isinstance(leaf, spaces.Box):
            values = np.clip(columns, *get_bounds(leaf)).reshape(batch_size, *leaf.shape)
        else:
            leaf.seed(int(generator.integers(2**31)))
            values = np.array([leaf.sample() for _ in range(batch_size)])
        batch[name] = values.astype(dtype)
    return batch
