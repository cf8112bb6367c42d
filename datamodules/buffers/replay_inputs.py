"""Converts stored transitions to network inputs, on the host and on a device."""

import numpy as np
import torch

from inferl.datamodules.buffers.device_storage import DeviceReplay
from inferl.datamodules.buffers.observation_packing import ObservationPacker
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.interface import Transitions
from inferl.datamodules.normalization import RunningNormalizer, TensorNormalizer
from inferl.datamodules.settings import ReplaySettings


def make_packer(settings: ReplaySettings, spaces: SpaceCodec) -> ObservationPacker:
    """Only centering benefits from float64, so without it observations are stored as float32."""
    return ObservationPacker(spaces.encode, keeps_float64=bool(settings.normalise_observations))


class ReplayInputs:
    """The buffer stores observations unnormalized, so every batch has the current statistics.

    Args:
        packer: The form of the stored observations, or None if they are stored as encoded.
        normalizer: The run's statistics.
    """

    def __init__(self, packer: ObservationPacker | None, normalizer: RunningNormalizer) -> None:
        self.packer = None if packer is None or packer.is_identity else packer
        self.normalizer = normalizer

    def pack_transition(self, transition: Transitions) -> Transitions:
        if self.packer is None:
            return transition
        return transition._replace(
            observation=self.packer.pack_observation(transition.observation),
            next_observation=self.packer.pack_observation(transition.next_observation),
        )

    def unpack_observations(self, rows: np.ndarray) -> np.ndarray:
        """Map stored `rows` [batch, row size] to encoded observations [batch, inputs]."""
        return rows if self.packer is None else self.packer.unpack_rows(rows)

    def convert_batch(self, rows: Transitions) -> Transitions:
        """Return stored `rows` with both observation fields as network inputs."""
        is_changed = self.packer or self.normalizer.normalizes_observations
        if not is_changed and rows.observation.dtype != np.float64:
            return rows
        normalize = self.normalizer.normalize_observations
        return rows._replace(
            observation=normalize(self.unpack_observations(rows.observation)),
            next_observation=normalize(self.unpack_observations(rows.next_observation)),
        )


class DeviceReplayInputs:
    """Implements `DeviceStorage`, with batches from `replay` that `inputs` has converted."""

    def __init__(self, replay: DeviceReplay, inputs: ReplayInputs, device: torch.device) -> None:
        self._replay = replay
        self._inputs = inputs
        self._normalizer = TensorNormalizer(inputs.normalizer, device)
        self.version = 0

    def synchronize(self) -> bool:
        """Copy new rows and statistics, and return whether the device holds them."""
        self._normalizer.synchronize()
        is_on_device = self._replay.synchronize()
        self.version = self._replay.version + self._normalizer.version  # neither decreases
        return is_on_device

    def load_batch(self, indices: np.ndarray) -> Transitions:
        return self._inputs.convert_batch(self._replay.load_batch(indices))

    def gather_batch(self, indices: torch.Tensor) -> Transitions:
        rows = self._replay.gather_batch(indices)
        return rows._replace(
            observation=self._convert_observations(rows.observation),
            next_observation=self._convert_observations(rows.next_observation),
        )

    def _convert_observations(self, rows: torch.Tensor) -> torch.Tensor:
        packer = self._inputs.packer
        return self._normalizer.normalize_tensor(packer.unpack_tensor(rows) if packer else rows)
