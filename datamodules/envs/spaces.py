"""The observation encoder and the action decoder of an environment."""

from typing import Any

import numpy as np

from inferl.datamodules.envs.action_masks import make_mask_parser
from inferl.datamodules.envs.actions import BoxDecoder, FactorizedDecoder, make_decoder
from inferl.datamodules.envs.observations import ObservationEncoder
from inferl.datamodules.envs.scaling import (
    ActionScaling,
    ObservationScaling,
    choose_action_scaling,
    iterate_leaves,
)
from inferl.datamodules.envs.space_serialization import deserialize_space, serialize_space
from inferl.datamodules.interface import NetworkSpec
from inferl.datamodules.settings import EnvSettings


class SpaceCodec:
    """Converts between an environment's spaces and a network's inputs and outputs.

    Attributes:
        encode: Maps an observation to a vector.
        decode: Maps an action index or vector to an element of the action space.
        detects_codes: `env.detect_codes`.
        shapes: The network inputs and outputs that these require.
        mask_parser: None if the actions are continuous, or `env.action_masks` is false.
        is_masked: Whether the run has action masks. The first reset of training determines it.
    """

    def __init__(
        self,
        description: dict[str, Any],
        dtypes: dict[str, Any],
        env: EnvSettings,
        observation_scaling: ObservationScaling | None = None,
        action_scaling: ActionScaling | None = None,
    ) -> None:
        """Build the encoder and the decoder.

        Args:
            description: The results of `serialize_space`, under "observation" and "action".
            dtypes: The dtype names of the observation's leaves and of the action, under the same
                keys. Only export needs those of discrete spaces, so `description` omits them.
            env: The settings that affect encoding.
            observation_scaling: The scaling from a checkpoint. By default, the bounds determine it.
            action_scaling: The same, for actions.
        """
        self.description = description
        self.dtypes = dtypes
        self.encode = ObservationEncoder(
            deserialize_space(description["observation"]),
            rescale=env.rescale,
            channels=env.channels,
            scaling=observation_scaling,
        )
        self.detects_codes = env.detect_codes
        action_space = deserialize_space(description["action"])
        self.action_scaling = action_scaling or choose_action_scaling(
            action_space, env.action_scaling
        )
        self.decode = make_decoder(action_space, self.action_scaling, dtypes["action"])
        self.is_masked = False
        self.configure_masks(env)
        self.shapes = NetworkSpec(
            inputs=self.encode.size,
            actions=self.decode.size,
            continuous=isinstance(self.decode, BoxDecoder),
            image=self.encode.image,
            pixels=self.encode.pixels,
            components=self.encode.components,
            one_hot_inputs=sum(leaf.size for leaf in self.encode.leaves if leaf.is_one_hot),
            float64=self.encode.scaling.float64,
            unbounded_actions=tuple(np.flatnonzero(~self.action_scaling.squashable).tolist()),
            action_factors=self.decode.sizes if isinstance(self.decode, FactorizedDecoder) else (),
        )

    def configure_masks(self, env: EnvSettings) -> None:
        """Apply `env.action_masks`."""
        action_space = deserialize_space(self.description["action"])
        parser = make_mask_parser(self.encode.space, action_space)
        self.mask_parser = parser if env.action_masks else None
        self.is_masked &= env.action_masks

    @property
    def mask_size(self) -> int:
        """The length of a parsed action mask, or 0 if the run has none."""
        return self.shapes.actions if self.is_masked else 0

    @classmethod
    def from_env(cls, env: Any, settings: EnvSettings) -> "SpaceCodec":
        description = {
            "observation": serialize_space(env.observation_space),
            "action": serialize_space(env.action_space),
        }
        dtypes = {
            "observation": [str(leaf.dtype) for _, leaf in iterate_leaves(env.observation_space)],
            "action": str(env.action_space.dtype),
        }
        return cls(description, dtypes, settings)
