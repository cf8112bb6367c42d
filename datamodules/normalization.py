"""Running statistics that normalize observations and rewards."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box

from inferl.datamodules.byte_codes import CODE_GAIN, CodeDetector
from inferl.datamodules.envs.scaling import MAX_FLOAT32_RATIO, get_bounds
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.settings import OnPolicySettings, ReplaySettings

log = logging.getLogger("inferl")

OBSERVATION_CLIP = 10.0
LARGE_MAGNITUDE = 100.0  # the root mean square above which `auto` standardizes an entry
VARIANCE_EPSILON = 1e-8


class Moments(NamedTuple):
    """The sample count, and the float64 mean and variance of each column."""

    sample_count: int
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def from_samples(cls, values: np.ndarray) -> "Moments":
        """Reduce over the first axis of `values`."""
        return cls(len(values), values.mean(0, np.float64), values.var(0, np.float64))

    @classmethod
    def merge_moments(cls, shards: list["Moments"]) -> "Moments":
        """Return the moments of the union of the samples of `shards`."""
        total_count = sum(shard.sample_count for shard in shards)
        mean = sum(shard.sample_count / total_count * shard.mean for shard in shards)
        variance = sum(
            shard.sample_count / total_count * (shard.variance + (shard.mean - mean) ** 2)
            for shard in shards
        )
        return cls(total_count, np.asarray(mean), np.asarray(variance))

    def standardize_values(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((values - self.mean) / np.sqrt(self.variance + VARIANCE_EPSILON))


class RunningNormalizer:
    """Observation and reward statistics. They change only before a batch, identically on all ranks.

    A network's input is clip((encoded - center) * inverse_std, -limit, limit). Each column is
    standardized, scaled as an integer code, or left unchanged.

    Args:
        standardized: Marks the columns to standardize. Shape [inputs].
        unit: The encoded size of a raw difference of 1, which scales the variance floor. Shape
            [inputs].
        codes: The byte leaves that may hold codes.
        candidates: Marks the columns to standardize from when their root mean square first
            exceeds `LARGE_MAGNITUDE`. Shape [inputs].
        standardizes_codes: Whether to standardize codes too, instead of scaling them.

    Attributes:
        normalizes_observations: Whether any column is changed, under the current statistics.
        needs_observations: Whether `update_statistics` can still have an effect.
    """

    def __init__(
        self,
        standardized: np.ndarray | None = None,
        unit: np.ndarray | None = None,
        codes: CodeDetector | None = None,
        candidates: np.ndarray | None = None,
        *,
        standardizes_codes: bool = False,
    ) -> None:
        self._standardized = np.zeros(0, bool) if standardized is None else standardized
        input_size = len(self._standardized)
        self._unit = np.ones(input_size) if unit is None else unit
        self._codes = codes or CodeDetector()
        self._candidates = np.zeros(input_size, bool) if candidates is None else candidates
        self._standardizes_codes = standardizes_codes
        self._set_moments(Moments(0, np.zeros(input_size), np.zeros(input_size)))
        self._return_count = 0
        self._return_square_sum = 0.0

    @classmethod
    def from_settings(
        cls, settings: OnPolicySettings | ReplaySettings, spaces: SpaceCodec
    ) -> "RunningNormalizer":
        """Select the columns that `settings.normalise_observations` applies to.

        It excludes pixels, which have a common scale and often almost no variance. With replay it
        also excludes discrete leaves, so that one-hot inputs stay sparse.
        """
        encoder = spaces.encode
        mode = settings.normalise_observations
        standardized, candidates = np.zeros((2, encoder.size), bool)
        byte_ranges = []
        for leaf in encoder.leaves:
            columns = leaf.columns
            is_selected = isinstance(leaf.space, Box) or isinstance(settings, OnPolicySettings)
            is_standardized = mode is True and is_selected and not leaf.is_pixels
            standardized[columns] = is_standardized
            if mode == "auto" and isinstance(leaf.space, Box):
                offsets = np.abs(get_bounds(leaf.space) - encoder.scaling.center[columns]).max(0)
                candidates[columns] = offsets / encoder.scaling.width[columns] > LARGE_MAGNITUDE
            if spaces.detects_codes and leaf.has_byte_range and not is_standardized:
                byte_ranges.append((columns.start, columns.stop))
        return cls(
            standardized,
            encoder.compute_units(),
            CodeDetector(byte_ranges),
            encoder.move_channels_first(candidates),
            standardizes_codes=mode is True,
        )

    def _set_moments(self, moments: Moments) -> None:
        """Store `moments`, and derive the transformation from them and from the code detector."""
        self._moments = moments
        is_code = self._codes.make_code_mask(len(self._standardized))
        standardized = self._standardized | (is_code & self._standardizes_codes)
        mean = np.where(standardized, moments.mean, 0)
        self.center = mean.astype(np.float32)
        # Without statistics the scale is unknown, so every observation is mapped to zero.
        has_samples = float(moments.sample_count > 0)
        variance = moments.variance + VARIANCE_EPSILON * self._unit**2
        gain = np.where(is_code, CODE_GAIN, 1)
        self.inverse_std = np.where(standardized, has_samples / np.sqrt(variance), gain).astype(
            np.float32
        )
        is_changed = standardized | is_code
        self.limit = np.where(is_changed, OBSERVATION_CLIP, np.inf).astype(np.float32)
        self._negative_limit = -self.limit
        # If set, float64 observations are centered on it before they are rounded to float32.
        needs_float64 = self._needs_float64(moments._replace(mean=mean))
        self.float64_center = mean if needs_float64 else None
        self.normalizes_observations = bool(is_changed.any())
        is_measured = self._standardized | self._candidates
        self.needs_observations = self._codes.needs_observations or bool(is_measured.any())

    def _needs_float64(self, moments: Moments) -> bool:
        """Return whether any column's mean is too large for float32 to resolve its variation."""
        scale = np.maximum(np.sqrt(moments.variance), self._unit)
        return bool((np.abs(moments.mean) > MAX_FLOAT32_RATIO * scale).any())

    def normalize_observations(self, observations: np.ndarray) -> np.ndarray:
        """Convert encoded observations [..., inputs] to float32. Unchanged pixels stay uint8."""
        center = self.center
        if observations.dtype == np.float64:
            if self.float64_center is None:
                observations = observations.astype(np.float32)
            else:
                center = self.float64_center
        if not self.normalizes_observations:
            return observations
        scaled = (_convert_pixels(observations) - center) * self.inverse_std
        return np.asarray(
            np.minimum(np.maximum(scaled, self._negative_limit), self.limit), np.float32
        )

    def update_statistics(
        self,
        observations: np.ndarray,
        all_gather: Callable[[Any], list[Any]] = lambda item: [item],
    ) -> None:
        """Add encoded `observations` [batch, inputs] to the statistics.

        If each rank has its own, `all_gather` returns a list of every rank's argument.
        """
        if not self.needs_observations:
            return
        measured = self._standardized | self._candidates
        if self._codes.needs_observations:
            self._codes.add_maxima(all_gather(self._codes.measure_maxima(observations)))
            if self._standardizes_codes:
                measured = measured | self._codes.make_code_mask(len(measured), min_maximum=0)
        shards = all_gather(self._compute_moments(observations, measured))
        moments = Moments.merge_moments([self._moments, *shards])
        self._select_large_columns(moments)
        self._set_moments(moments)

    def _select_large_columns(self, moments: Moments) -> None:
        magnitude = np.hypot(moments.mean, np.sqrt(moments.variance))
        is_large = self._candidates & ~self._standardized & (magnitude > LARGE_MAGNITUDE)
        if is_large.any():
            self._standardized = self._standardized | is_large
            log.info(
                "Standardizing %d more observation entries, whose root mean square is up to %.3g. "
                "algo.normalise_observations=false disables this.",
                is_large.sum(),
                magnitude[is_large].max(),
            )

    def _compute_moments(self, observations: np.ndarray, measured: np.ndarray) -> Moments:
        """Return the moments of the `measured` columns after any float32 cast, and 0 elsewhere."""
        values = _convert_pixels(observations.compress(measured, 1))
        mean, variance = np.zeros((2, len(measured)))
        moments = Moments(len(values), mean, variance)
        _, mean[measured], variance[measured] = Moments.from_samples(values)
        if values.dtype == np.float64 and not self._needs_float64(moments):
            _, mean[measured], variance[measured] = Moments.from_samples(values.astype(np.float32))
        return moments

    @property
    def reward_scale(self) -> float:
        """The root mean square of the discounted returns so far.

        Unlike their standard deviation, it does not vanish when all episodes have equal returns.
        """
        if not self._return_square_sum:
            return 1.0
        return float(np.sqrt(self._return_square_sum / self._return_count))

    def add_returns(self, count: int, square_sum: float) -> None:
        self._return_count += count
        self._return_square_sum += square_sum

    def state_dict(self) -> dict[str, Any]:
        sample_count, mean, variance = self._moments
        return {
            "standardized": torch.from_numpy(self._standardized),
            "candidates": torch.from_numpy(self._candidates),
            "codes": self._codes.state_dict(),
            "standardizes_codes": self._standardizes_codes,
            "observations": (sample_count, torch.from_numpy(mean), torch.from_numpy(variance)),
            "unit": torch.from_numpy(self._unit),
            "returns": (self._return_count, self._return_square_sum),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._standardized = state["standardized"].numpy().copy()
        self._candidates = state["candidates"].numpy().copy()
        self._codes = CodeDetector(**state["codes"])
        self._standardizes_codes = state["standardizes_codes"]
        self._unit = state["unit"].numpy().copy()
        sample_count, mean, variance = state["observations"]
        self._set_moments(Moments(sample_count, mean.numpy().copy(), variance.numpy().copy()))
        self._return_count, self._return_square_sum = state["returns"]


class TensorNormalizer:
    """Applies a copy of the statistics of `normalizer` to tensors on `device`.

    Attributes:
        version: Changes whenever `normalize_tensor` starts to use other operations or tensors.
    """

    def __init__(self, normalizer: RunningNormalizer, device: torch.device) -> None:
        self.version = 0
        self._normalizer = normalizer
        self._device = device
        self._copied_center: np.ndarray | None = None
        self._tensors: list[torch.Tensor] = []
        self.synchronize()

    def synchronize(self) -> None:
        """Copy changed statistics. Where possible that is in place, so a graph reads them."""
        normalizer = self._normalizer
        if normalizer.center is self._copied_center:  # every update replaces the array
            return
        self._copied_center = normalizer.center
        arrays = []
        if normalizer.normalizes_observations:
            is_float64 = normalizer.float64_center is not None
            center = normalizer.float64_center if is_float64 else normalizer.center
            arrays = [center, normalizer.inverse_std, normalizer.limit]
        tensors = [torch.from_numpy(np.array(array)) for array in arrays]
        if [tensor.dtype for tensor in tensors] == [tensor.dtype for tensor in self._tensors]:
            for target, source in zip(self._tensors, tensors, strict=True):
                target.copy_(source)
        else:
            self._tensors = [tensor.to(self._device) for tensor in tensors]
            self.version += 1

    def normalize_tensor(self, observations: torch.Tensor) -> torch.Tensor:
        """Compute `RunningNormalizer.normalize_observations`, without a read on the host."""
        is_pixels = observations.dtype == torch.uint8
        if not self._tensors:
            return observations if is_pixels else observations.float()
        center, inverse_std, limit = self._tensors
        if is_pixels:
            observations = observations / 255
        dtype = center.dtype if observations.dtype == torch.float64 else torch.float32
        scaled = (observations.to(dtype) - center.to(dtype)).float() * inverse_std
        return scaled.maximum(-limit).minimum(limit)


def _convert_pixels(observations: np.ndarray) -> np.ndarray:
    """Scale uint8 `observations` to float32 in [0, 1]. Floats are returned unchanged."""
    return observations / np.float32(255) if observations.dtype == np.uint8 else observations
