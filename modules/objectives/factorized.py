"""Discrete actions that have several factors or a mask, for policies and for Q-learning.

A mask is boolean, with one column for each value of each factor, in the order of the logits.
"""

from collections.abc import Sequence

import numpy as np

from inferl.datamodules.interface import MASKED_VALUE, split_masks
from inferl.modules.backend.dispatch import Backend, get_array_module
from inferl.modules.backend.portable import Array
from inferl.modules.objectives.distributions import FactorizedCategorical


class FactorLayout:
    """Selects actions from logits [batch, sum(sizes)], which it pads to [batch, factors, width].

    Args:
        sizes: The number of values of each factor.
        backend: The back end of the distributions.
    """

    def __init__(self, sizes: Sequence[int], backend: Backend) -> None:
        self._backend = backend
        self._factor_count = len(sizes)
        self._size = sum(sizes)
        self._source_columns = make_padded_columns(sizes)
        is_value = np.diff(self._source_columns.ravel(), prepend=-1) > 0  # false for padding
        self._backend_source_columns = backend.as_index_array(self._source_columns.ravel())
        self._value_columns = backend.as_index_array(np.flatnonzero(is_value))
        self._padding_offset = backend.as_float_array(MASKED_VALUE * ~is_value)
        self._masked_value = backend.as_float_array(np.array([MASKED_VALUE]))

    def select_indices(
        self, logits: np.ndarray, masks: np.ndarray | None, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Return the best allowed indices [batch, factors], or samples if `rng` is given."""
        if rng is not None:  # the argmax under Gumbel noise is a sample of the softmax
            logits = logits + rng.gumbel(size=logits.shape)
        if masks is not None:
            logits = np.where(masks, logits, -np.inf)
        return logits.take(self._source_columns, 1).argmax(2)  # the first of equal values

    def make_distribution(self, action: Array) -> FactorizedCategorical:
        """`action` has one column per factor, followed by any masks from `append_masks`."""
        backend = self._backend
        action = backend.as_index_array(action)
        array_module = get_array_module(action)
        if action.shape[1] == self._factor_count:
            offset = array_module.tile(self._padding_offset, (len(action), 1))
        else:
            action, masks = split_masks(action, self._size)
            padded_masks = masks[:, self._backend_source_columns]
            offset = array_module.where(padded_masks, self._padding_offset, self._masked_value)
        if backend.compiled:  # other layouts would need other kernels
            action, offset = np.ascontiguousarray(action), np.ascontiguousarray(offset)
        return FactorizedCategorical(
            action, offset, self._backend_source_columns, self._value_columns
        )


def make_padded_columns(sizes: Sequence[int]) -> np.ndarray:
    """Return each factor's logit columns [factors, max(sizes)], padded by repeating its last."""
    is_value = np.arange(max(sizes)) < np.array(sizes)[:, None]
    return is_value.cumsum().reshape(is_value.shape) - 1


def combine_masks(masks: Array, sizes: Sequence[int]) -> Array:
    """Map `masks` [batch, sum(sizes)] to those of the joint actions, [batch, prod(sizes)]."""
    joint = masks[:, : sizes[0]]
    start = sizes[0]
    for size in sizes[1:]:
        pairs = joint[:, :, None] & masks[:, None, start : start + size]
        joint = pairs.reshape(-1, joint.shape[1] * size)
        start += size
    return joint


def apply_masks(values: Array, masks: Array) -> Array:
    """Return a copy of `values` with MASKED_VALUE wherever `masks` is false."""
    if isinstance(values, np.ndarray):
        return np.ascontiguousarray(np.where(masks, values, MASKED_VALUE))
    return values.masked_fill(~masks, MASKED_VALUE)
