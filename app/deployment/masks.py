"""The action masks that a trained agent or its export receives with a batch of observations."""

from typing import Any

import numpy as np
import torch

from inferl.datamodules.envs.action_masks import MASK_KEY
from inferl.datamodules.envs.batch_rows import get_row
from inferl.datamodules.envs.results import detach_tensors
from inferl.datamodules.envs.scaling import iterate_leaves
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.errors import BadInputError


def parse_masks(
    spaces: SpaceCodec, observations: list[Any], action_mask: Any, *, is_batch: bool
) -> np.ndarray | None:
    """Return `action_mask`, or else the masks in `observations`, with shape [batch, logits].

    With `is_batch`, `action_mask` has one row per observation, or is a tuple of such batches.
    """
    parser = spaces.mask_parser
    if action_mask is None:
        if parser is None or not parser.is_in_observation:
            return None
        masks = [observation[MASK_KEY] for observation in observations]
    elif parser is None:
        raise BadInputError(
            "action_mask needs discrete actions, and a run with env.action_masks=true."
        )
    else:
        masks = _split_rows(action_mask, len(observations)) if is_batch else [action_mask]
    return np.array(list(map(parser.parse_mask, masks)))


def _split_rows(action_mask: Any, row_count: int) -> list[Any]:
    batch = first_part = detach_tensors(action_mask)
    try:
        while isinstance(first_part, tuple):
            first_part = first_part[0]
        if len(first_part) == row_count:
            return [get_row(batch, index) for index in range(row_count)]
    except (LookupError, TypeError):
        pass
    raise BadInputError(f"action_mask must have one row for each of the {row_count} observations.")


def list_mask_inputs(spaces: SpaceCodec) -> list[str]:
    """Return the names of an export's inputs that hold the mask, if the run has masks."""
    if not (spaces.is_masked and spaces.mask_parser):
        return []
    if not spaces.mask_parser.is_in_observation:
        return [MASK_KEY]
    space: Any = spaces.encode.space
    return [name for name, _ in iterate_leaves(space[MASK_KEY], f"observation.{MASK_KEY}")]


def parse_tensor_masks(batches: list[torch.Tensor], size: int) -> torch.Tensor:
    """Compute `MaskParser.parse_mask` without validation, from a batch for each mask input."""
    values = torch.cat([batch.unsqueeze(-1).flatten(1).float() for batch in batches], 1)
    if values.shape[1] == size:
        return values != 0
    return torch.stack([values != 1, values != 0], 2).flatten(1)  # Gymnasium's MultiBinary layout


def replace_with_valid_masks(
    spaces: SpaceCodec, batches: list[np.ndarray], generator: np.random.Generator
) -> None:
    """Overwrite the batch of each mask input with random masks that allow an action."""
    row_count = len(batches[0])
    widths = [batch[:1].size for batch in batches]
    values: np.ndarray
    if sum(widths) == spaces.shapes.actions:
        sizes = spaces.shapes.action_factors or (spaces.shapes.actions,)
        scores = [generator.random((row_count, size)) for size in sizes]
        values = np.hstack([score >= score.max(1, keepdims=True) / 2 for score in scores])
    else:
        values = generator.integers(3, size=(row_count, sum(widths)))
    for batch, part in zip(batches, np.split(values, np.cumsum(widths)[:-1], 1), strict=True):
        batch[...] = part.reshape(batch.shape)
