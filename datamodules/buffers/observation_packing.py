"""The compact form in which the replay buffer stores one-hot and pixel parts of an observation."""

import math

import numpy as np
import torch

from inferl.datamodules.envs.observations import EncodedLeaf, ObservationEncoder

MAX_FLOAT32_INTEGER = 2**24


class ObservationPacker:
    """Converts between encoded observations and the rows that store them, without loss.

    A row holds the ordinary entries, and then the column index of each one-hot 1, all as floats.
    If a Dict or Tuple has pixels, the row is uint8: the bytes of those floats, and then the pixels.

    Args:
        encoder: The encoder of the observations, which must not be a single image of pixels.
        keeps_float64: Whether to store float64 observations as such, and not as float32.

    Attributes:
        size: The length of a row.
        dtype: The dtype of a row.
        is_identity: Whether a row is the encoded observation itself.
    """

    def __init__(self, encoder: ObservationEncoder, *, keeps_float64: bool) -> None:
        self._input_size = encoder.size
        one_hot = [leaf for leaf in encoder.leaves if leaf.is_one_hot]
        pixels = [leaf for leaf in encoder.leaves if leaf.is_pixels]
        others = [leaf for leaf in encoder.leaves if not (leaf.is_pixels or leaf.is_one_hot)]
        self._one_hot_columns = [leaf.columns for leaf in one_hot]
        self._float_segments, self._float_count = _map_segments(others, 0)
        index_count = sum(math.prod(leaf.space.shape or ()) for leaf in one_hot)
        self._value_count = self._float_count + index_count
        has_large_indices = bool(one_hot) and encoder.size > MAX_FLOAT32_INTEGER
        is_float64 = has_large_indices or (keeps_float64 and encoder.scaling.float64)
        self._value_dtype = np.dtype(np.float64 if is_float64 else np.float32)
        self._value_bytes = self._value_count * self._value_dtype.itemsize
        self._pixel_segments, byte_count = _map_segments(pixels, self._value_bytes)
        self._pixel_maxima = [1 if leaf.space.dtype == bool else 255 for leaf in pixels]
        # Padding aligns the floats of every row.
        self.size = byte_count + -byte_count % 8 if pixels else self._value_count
        self.dtype = np.uint8 if pixels else self._value_dtype.type
        self.is_identity = not (one_hot or pixels)

    def pack_observation(self, observation: np.ndarray) -> np.ndarray:
        """Map one encoded `observation` [inputs] to a row [size]."""
        row = np.zeros(self.size, self.dtype)
        values = self._view_values(row)
        for stored, columns in self._float_segments:
            values[stored] = observation[columns]
        start = self._float_count
        for columns in self._one_hot_columns:
            (indices,) = observation[columns].astype(bool).nonzero()
            values[start : start + len(indices)] = indices + columns.start
            start += len(indices)
        for (stored, columns), maximum in zip(
            self._pixel_segments, self._pixel_maxima, strict=True
        ):
            row[stored] = np.rint(observation[columns] * maximum)
        return row

    def unpack_rows(self, rows: np.ndarray) -> np.ndarray:
        """Map `rows` [batch, size] to encoded observations [batch, inputs]."""
        values = self._view_values(rows)
        observations = np.zeros((len(rows), self._input_size), values.dtype)
        indices = values[:, self._float_count :].astype(np.intp)
        observations[np.arange(len(rows))[:, None], indices] = 1
        return self._copy_segments(rows, values, observations)

    def unpack_tensor(self, rows: torch.Tensor) -> torch.Tensor:
        """Compute `unpack_rows` on the device of `rows`, without a read on the host."""
        values = rows
        if self._pixel_segments:
            values = rows[:, : self._value_bytes].view(getattr(torch, self._value_dtype.name))
        observations = values.new_zeros(len(rows), self._input_size)
        observations.scatter_(1, values[:, self._float_count :].long(), 1)
        return self._copy_segments(rows, values, observations)

    def _view_values(self, rows: np.ndarray) -> np.ndarray:
        if not self._pixel_segments:
            return rows
        return rows[..., : self._value_bytes].view(self._value_dtype)

    def _copy_segments[Rows: (np.ndarray, torch.Tensor)](
        self, rows: Rows, values: Rows, observations: Rows
    ) -> Rows:
        """Write the ordinary entries and the pixels to `observations`, and return it."""
        for stored, columns in self._float_segments:
            observations[:, columns] = values[:, stored]
        for (stored, columns), maximum in zip(
            self._pixel_segments, self._pixel_maxima, strict=True
        ):
            pixels = observations[:, columns]
            pixels[:] = rows[:, stored]
            pixels /= maximum
        return observations


def _map_segments(leaves: list[EncodedLeaf], start: int) -> tuple[list[tuple[slice, slice]], int]:
    """Store `leaves` consecutively from `start`.

    Returns:
        Each leaf's slice of the row and of the observation, and the index after the last leaf.
    """
    segments = []
    for leaf in leaves:
        stop = start + leaf.size
        segments.append((slice(start, stop), leaf.columns))
        start = stop
    return segments, start
