"""Encodes the observations of a vector environment."""

from typing import Any

import numpy as np
from gymnasium import spaces

from inferl.datamodules.envs.batch_rows import get_row
from inferl.datamodules.envs.observations import ObservationEncoder
from inferl.errors import TrainingError


def encode_batch(encoder: ObservationEncoder, batch: Any, count: int, *, copy: bool) -> np.ndarray:
    """Return `encoder`'s result for each of the `count` rows, with shape [count, inputs].

    Without `copy`, the result may be a view of `batch`.
    """
    space = encoder.space
    is_box = isinstance(space, spaces.Box) and isinstance(batch, np.ndarray)
    if is_box and batch.shape == (count, *(space.shape or ())) and not encoder.is_transposed:
        flat = batch.reshape(count, -1)
        if encoder.pixels and flat.dtype == space.dtype == np.uint8:
            return flat.copy() if copy else flat
        if not (encoder.pixels or encoder.scaling.float64) and flat.dtype.kind in "biuf":
            vectors = (flat.astype(np.float32, order="C") - encoder.center) / encoder.width
            if np.isfinite(vectors).all():
                return vectors
    try:
        rows = [get_row(batch, index) for index in range(count)]
    except (LookupError, TypeError) as error:
        raise TrainingError(
            f"The vector environment's observations do not have {count} rows: {error}."
        ) from error
    return np.array([encode_row(encoder, row, index) for index, row in enumerate(rows)])


def encode_row(encoder: ObservationEncoder, observation: Any, index: int) -> np.ndarray:
    """Encode the observation of sub-environment `index`, or raise TrainingError."""
    try:
        return encoder(observation)
    except ValueError as error:
        raise TrainingError(
            f"The vector environment returned an invalid result at index {index}: {error}."
        ) from error
