"""Starts a new run from the weights, normalizer and scaling of another: `init_from`."""

import hashlib
import logging
from dataclasses import asdict
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from inferl.app.artifacts import checkpoint_metadata
from inferl.app.artifacts.checkpoint_io import load_checkpoint
from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config.resolution import resolve_config
from inferl.app.config.schema import Config, flatten_config
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.normalization import RunningNormalizer
from inferl.errors import BadInputError
from inferl.modules.algorithm import Algorithm

log = logging.getLogger("inferl")

# Keys that determine the function of the weights. Those under `algo` apply if both runs have them.
POLICY_KEYS = (
    "algo.members",
    "algo.random_prior",
    "algo.squash_mean",
    "algo.normalise_observations",
)
ARCHITECTURE_KEYS = ("net.hidden", "net.activation", "net.layer_norm", "net.mupc")
# The policy does not depend on this network, so either run may lack it.
OPTIONAL_NETWORK = "critic"


class InitialWeights:
    """The checkpoint that `config.init_from` names. Its methods raise BadInputError on a mismatch.

    The source's rule, algorithm and environment are never imported, so their code may be gone.
    """

    def __init__(self, config: Config) -> None:
        assert config.init_from
        self._config = config
        try:
            path = RunDirectory.find_checkpoint(config.init_from)
            self._checkpoint = load_checkpoint(path, include_experience=False)
        except BadInputError as error:
            raise BadInputError(f"init_from: {error}") from None

    def compute_digest(self) -> str:
        """Return a hash of the values that a new run takes from the checkpoint."""
        digest = hashlib.sha256()
        sections = [self._checkpoint[key] for key in ("state_dict", "normalizer", "scaling")]
        for leaf in tree_leaves(sections):
            is_tensor = torch.is_tensor(leaf)
            digest.update(leaf.double().numpy().tobytes() if is_tensor else repr(leaf).encode())
        return digest.hexdigest()

    def restore_spaces(self, spaces: SpaceCodec) -> SpaceCodec:
        """Return the new environment's `spaces`, with the scaling that the weights expect."""
        config = self._config
        checkpoint = self._checkpoint
        difference = checkpoint_metadata.find_space_difference(
            checkpoint["spaces"], spaces.description
        )
        if difference:
            raise self._make_error(f"has other spaces than {config.env.id}: {difference}")
        saved_algo = checkpoint["config"]["algo"]
        if (saved_kind := _describe_model(saved_algo)) != (
            kind := _describe_model(vars(config.algo))
        ):
            raise self._make_error(
                f"has {saved_kind} (algo.name={saved_algo['name']}), and "
                f"algo.name={config.algo.name} needs {kind}"
            )
        # Resolving adds the defaults of the keys that an older format lacks.
        source = resolve_config([{key: checkpoint["config"][key] for key in ("env", "net")}], [])
        saved_spaces = checkpoint_metadata.restore_spaces(checkpoint, source, spaces.dtypes)
        restored_spaces = checkpoint_metadata.restore_spaces(checkpoint, config, spaces.dtypes)

        saved_values = flatten_config(asdict(source) | {"algo": saved_algo})
        values = flatten_config(asdict(config))
        keys = [*POLICY_KEYS, *_list_network_keys(saved_values, values, saved_spaces)]
        has_same_encoding = (
            saved_spaces.shapes == restored_spaces.shapes
            and saved_spaces.encode.is_transposed == restored_spaces.encode.is_transposed
        )
        if not has_same_encoding:
            keys += ["env.channels", "env.rescale"]
        if not checkpoint["network_signatures"] and source.net.layers:
            keys.append("net.layers")  # before format 4, only its name identifies the network
        self._require_equal_values(keys, saved_values, values)

        scaling_keys = ["env.rescale", "env.action_scaling"]
        if any(leaf.has_byte_range for leaf in saved_spaces.encode.leaves):
            scaling_keys.append("env.detect_codes")
        for key in scaling_keys:
            if saved_values[key] != values[key]:
                log.warning(
                    "%s=%s has no effect: the scaling comes from init_from, which has %s.",
                    *(key, values[key], saved_values[key]),
                )
        return restored_spaces

    def load_into(self, module: Algorithm, normalizer: RunningNormalizer) -> None:
        """Copy the saved networks into `module`, and the saved statistics into `normalizer`."""
        checkpoint = self._checkpoint
        saved_state = checkpoint["state_dict"]
        state = module.state_dict()
        unmatched_names = {key.partition(".")[0] for key in saved_state.keys() ^ state.keys()}
        if names := sorted(unmatched_names - {OPTIONAL_NETWORK}):
            raise self._make_error(
                f"was trained with algo.name={checkpoint['config']['algo']['name']}, and this run "
                f"has {self._config.algo.name}. Only one of them has {' and '.join(names)}"
            )
        if mismatch := checkpoint_metadata.find_network_mismatch(checkpoint, module):
            name, difference = mismatch
            source = checkpoint_metadata.format_network_source(self._config)
            raise self._make_error(f"has another {name} network than {source} builds: {difference}")
        saved_masks = checkpoint["normalizer"]  # `auto` selects candidates during training
        was_standardized = bool((saved_masks["standardized"] & ~saved_masks["candidates"]).any())
        if was_standardized != normalizer.state_dict()["standardized"].any():
            raise self._make_settings_error([f"algo.normalise_observations={was_standardized}"])

        if state.keys() - saved_state.keys():
            log.info("init_from has no %s, so it is initialized randomly.", OPTIONAL_NETWORK)
        module.load_state_dict({key: saved_state.get(key, value) for key, value in state.items()})
        normalizer.load_state_dict(checkpoint["normalizer"])

    def _require_equal_values(
        self, keys: list[str], saved_values: dict[str, Any], values: dict[str, Any]
    ) -> None:
        shared_keys = saved_values.keys() & values.keys()
        overrides = [
            f"{key}={saved_values[key]}".replace(" ", "")
            for key in dict.fromkeys(keys)
            if key in shared_keys and saved_values[key] != values[key]
        ]
        if overrides:
            raise self._make_settings_error(overrides)

    def _make_settings_error(self, overrides: list[str]) -> BadInputError:
        return self._make_error(
            f"was trained with other network settings. To use it, set {' '.join(overrides)}"
        )

    def _make_error(self, reason: str) -> BadInputError:
        return BadInputError(f"init_from: {self._config.init_from} {reason}.")


def _describe_model(algo: dict[str, Any]) -> str:
    """Name what the weights represent, from the keys under `algo`, without importing its class."""
    if "members" in algo:
        return "a posterior over Q-networks"
    return "a Q-network" if "epsilon" in algo else "a policy network"


def _list_network_keys(
    saved_values: dict[str, Any], values: dict[str, Any], spaces: SpaceCodec
) -> list[str]:
    """Return the keys that must be equal for two flat configs to build the same networks."""
    # The reward scale is the unit of the critic's output.
    keys = ["algo.normalise_rewards"] if "algo.critic.hidden" in values else []
    if bool(saved_values["net.layers"]) != bool(values["net.layers"]):
        keys.append("net.layers")
    if saved_values["net.layers"]:  # its signature is compared, so the function may be renamed
        return keys
    keys += ARCHITECTURE_KEYS
    for name in ("hidden", "activation"):
        key = f"algo.critic.{name}"
        saved_value, value = (
            side[f"net.{name}"] if side.get(key) is None else side[key]
            for side in (saved_values, values)
        )
        if saved_value != value:
            keys.append(key)
    if spaces.shapes.image or spaces.shapes.components:
        keys.append("net.conv")
    if "leaky_relu" in (saved_values["net.activation"], saved_values.get("algo.critic.activation")):
        keys.append("net.negative_slope")
    return keys
