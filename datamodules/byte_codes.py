"""Tells small integer codes from pixels, in leaves of an observation that are declared as bytes.

Grid worlds such as MiniGrid declare codes of 0 to 10 as a Box(0, 255). Divided by 255, they differ
too little to be learned quickly. The largest value in training so far tells the two apart. It only
grows, so dark first frames cannot cause a lasting error.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

MAX_CODE = 31
CODE_GAIN = 255 / 10  # scales bytes that were divided by 255 as a Box(0, 10) would


class CodeDetector:
    """A leaf holds codes while its largest value is between 1 and `MAX_CODE`.

    Args:
        column_ranges: The start and stop of each byte leaf in an encoded observation.
        maxima: The largest raw value of each leaf so far. By default, all are 0.
    """

    def __init__(
        self, column_ranges: Sequence[tuple[int, int]] = (), maxima: Sequence[int] | None = None
    ) -> None:
        self._column_ranges = list(column_ranges)
        self._maxima = [0] * len(column_ranges) if maxima is None else list(maxima)

    @property
    def needs_observations(self) -> bool:
        """Whether any leaf may still hold codes."""
        return any(maximum <= MAX_CODE for maximum in self._maxima)

    def measure_maxima(self, observations: np.ndarray) -> list[int]:
        """Return each leaf's largest raw value in encoded `observations` [batch, inputs]."""
        scale = 1 if observations.dtype == np.uint8 else 255
        return [
            round(scale * float(observations[:, start:stop].max(initial=0)))
            for start, stop in self._column_ranges
        ]

    def add_maxima(self, shards: list[list[int]]) -> None:
        """Merge results of `measure_maxima` into the running maxima."""
        self._maxima = list(map(max, self._maxima, *shards))

    def make_code_mask(self, input_size: int, *, min_maximum: int = 1) -> np.ndarray:
        """Mark the columns of the leaves whose maximum is from `min_maximum` to `MAX_CODE`."""
        mask = np.zeros(input_size, bool)
        for (start, stop), maximum in zip(self._column_ranges, self._maxima, strict=True):
            mask[start:stop] = min_maximum <= maximum <= MAX_CODE
        return mask

    def state_dict(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {"column_ranges": self._column_ranges, "maxima": self._maxima}
