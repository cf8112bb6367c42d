"""Observation encoding and normalization as torch operations, for `forward` and for ONNX."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from inferl.datamodules.envs.observations import iterate_leaf_values
from inferl.datamodules.envs.scaling import iterate_leaves
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.normalization import RunningNormalizer, TensorNormalizer
from inferl.errors import BadInputError


class TorchPreprocessor:
    """Maps a batch of raw observations to the network's inputs, with shape [batch, inputs]."""

    def __init__(self, codec: SpaceCodec, normalizer: RunningNormalizer) -> None:
        self._encoder = codec.encode
        self._normalizer = normalizer
        self.leaves = dict(iterate_leaves(codec.encode.space))

    @property
    def uses_statistics(self) -> bool:
        return self._normalizer.normalizes_observations or self._normalizer.needs_observations

    def __call__(self, observations: Any, device: torch.device) -> torch.Tensor:
        """`observations` has the structure of the space, with a leading batch axis on each leaf."""
        batches = []
        leaf_values = iterate_leaf_values(self._encoder.space, observations)
        for (name, space), values in zip(self.leaves.items(), leaf_values, strict=True):
            batch = values if torch.is_tensor(values) else torch.tensor(np.asarray(values))
            if batch.ndim == 0 or batch.shape[1:] != space.shape:
                raise BadInputError(
                    f"{name} has shape {tuple(batch.shape)}; expected a batch of {space}."
                )
            batches.append(batch.to(device))
        return self.preprocess_leaves(batches)

    def preprocess_leaves(self, batches: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return float32 inputs from one batch for each of `leaves`."""
        encoder = self._encoder
        device = batches[0].device
        center = copy_to_tensor(encoder.center, device)
        width = copy_to_tensor(encoder.width, device)
        parts = []
        for leaf, batch in zip(encoder.leaves, batches, strict=True):
            part = _encode_leaf(leaf.space, batch).to(center.dtype)
            part = (part - center[leaf.columns]) / width[leaf.columns]
            if leaf.is_transposed:
                part = part.unflatten(1, (-1, *(leaf.space.shape or ())[-3:]))
                part = part.permute(0, 1, 4, 2, 3).flatten(1)
            parts.append(part)
        return TensorNormalizer(self._normalizer, device).normalize_tensor(torch.cat(parts, 1))


def copy_to_tensor(array: np.ndarray, device: torch.device | str = "cpu") -> torch.Tensor:
    return torch.from_numpy(array.copy()).to(device)


def _encode_leaf(space: spaces.Space[Any], batch: torch.Tensor) -> torch.Tensor:
    """Flatten each sample, one-hot for a discrete space. The result has shape [batch, entries]."""
    rows = batch.unsqueeze(-1).flatten(1)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return rows
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    entry_indices = np.arange(len(counts)).repeat(counts)
    offsets = np.concatenate([np.arange(count) for count in counts])
    categories = copy_to_tensor(offsets + np.ravel(space.start)[entry_indices], batch.device)
    return rows.long()[:, copy_to_tensor(entry_indices, batch.device)] == categories
