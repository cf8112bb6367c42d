"""What a checkpoint records about its run, and the validation of a resume against it."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from inferl.app.artifacts.checkpoint_io import (
    FORMAT_VERSION,
    get_datamodule_state,
    is_resumable,
    upgrade_checkpoint,
)
from inferl.app.artifacts.run_directory import TRANSIENT_KEYS
from inferl.app.artifacts.source_hash import hash_sources, require_unchanged_sources
from inferl.app.config.resolution import resolve_config
from inferl.app.config.schema import (
    BUDGET_KEYS,
    HARDWARE_KEYS,
    RUNTIME_KEYS,
    Config,
    flatten_config,
    has_key_prefix,
)
from inferl.credentials import is_replaced_credential, redact_config
from inferl.datamodules.envs.scaling import ActionScaling, ObservationScaling
from inferl.datamodules.envs.space_serialization import deserialize_space
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.normalization import RunningNormalizer
from inferl.errors import BadInputError
from inferl.modules.networks.parameters import collect_signatures
from inferl.modules.networks.signature import find_signature_difference
from inferl.modules.rules.registry import list_unused_keys

# The config keys that a resumed run may change.
RESUME_MUTABLE_KEYS = (
    *BUDGET_KEYS,
    *RUNTIME_KEYS,
    *HARDWARE_KEYS,
    *("trainer.devices", "trainer.num_nodes"),
)
MAX_PRINTED_BOUND_COUNT = 32


class CheckpointMetadata:
    """Makes the checkpoints of any Trainer open in `load_agent`, and validates those it resumes.

    Attributes:
        is_prevalidated: The Trainer can resume only from the checkpoint that built the experiment.
    """

    def __init__(self, config: Config, spaces: SpaceCodec, normalizer: RunningNormalizer) -> None:
        self.is_prevalidated = False
        self._config = config
        self._spaces = spaces
        self._normalizer = normalizer
        self._source_hashes = hash_sources(config)

    def write_metadata(self, checkpoint: dict[str, Any]) -> None:
        config = asdict(self._config)
        checkpoint.update(
            format_version=FORMAT_VERSION,
            config={key: value for key, value in config.items() if key not in TRANSIENT_KEYS},
            spaces=self._spaces.description,
            space_dtypes=self._spaces.dtypes,
            is_masked=self._spaces.is_masked,
            scaling=tree_map_only(np.ndarray, torch.tensor, _get_scaling(self._spaces)),
            source_hashes=self._source_hashes,
            # A weights-only checkpoint omits the DataModule's copy.
            normalizer=self._normalizer.state_dict(),
        )

    def prepare_checkpoint(self, checkpoint: dict[str, Any], module: torch.nn.Module) -> None:
        """Migrate `checkpoint` in place, or raise BadInputError if `module` cannot resume it."""
        if self.is_prevalidated:
            return
        upgrade_checkpoint(checkpoint, "ckpt_path")
        validate_resume_config(checkpoint, self._config, self._spaces)
        validate_networks(checkpoint, self._config, module)
        saved_spaces = restore_spaces(checkpoint, self._config)
        scalings = (tree_leaves(_get_scaling(spaces)) for spaces in (saved_spaces, self._spaces))
        if not all(map(np.array_equal, *scalings)):
            raise BadInputError(
                "The checkpoint scales observations or actions differently from a new run. "
                "Pass its path to build_experiment too, as ckpt_path."
            )


def _get_scaling(spaces: SpaceCodec) -> dict[str, Any]:
    return {
        "observation": spaces.encode.scaling._asdict(),
        "action": spaces.action_scaling._asdict(),
    }


def get_config(checkpoint: dict[str, Any]) -> Config:
    """Return the config that `checkpoint` was trained with."""
    return resolve_config([checkpoint["config"]], [])


def restore_spaces(
    checkpoint: dict[str, Any], config: Config, dtypes: dict[str, Any] | None = None
) -> SpaceCodec:
    """Return the spaces with the scaling that the run trained with.

    `dtypes` are those of a live environment. Formats before 4 did not store them all.
    """
    scaling = tree_map_only(
        torch.Tensor, lambda tensor: tensor.numpy().copy(), checkpoint["scaling"]
    )
    spaces = SpaceCodec(
        checkpoint["spaces"],
        dtypes or checkpoint["space_dtypes"],
        config.env,
        ObservationScaling(**scaling["observation"]),
        ActionScaling(**scaling["action"]),
    )
    spaces.is_masked = checkpoint["is_masked"]
    return spaces


def find_space_difference(saved: dict[str, Any], current: dict[str, Any]) -> str | None:
    """Describe, on one line, the first difference between two values of `description`."""
    for role in ("observation", "action"):
        if saved[role] != current[role]:
            actual = format_space(current[role])
            expected = format_space(saved[role])
            if actual == expected:
                return f"the {role} space has other bounds or entries than the saved {expected}"
            return f"the {role} space is {actual}, and the saved one is {expected}"
    return None if saved == current else "they have different descriptions"


def format_space(description: dict[str, Any]) -> str:
    """Return a result of `serialize_space` as Gymnasium prints it, on one line."""
    with np.printoptions(threshold=MAX_PRINTED_BOUND_COUNT, edgeitems=1):
        return " ".join(str(deserialize_space(description)).split())


def validate_networks(checkpoint: dict[str, Any], config: Config, module: torch.nn.Module) -> None:
    """Raise BadInputError unless the networks of `module` are those that `checkpoint` trained."""
    if mismatch := find_network_mismatch(checkpoint, module):
        name, difference = mismatch
        raise BadInputError(
            f"{format_network_source(config)} no longer builds the checkpoint's {name} network: "
            f"{difference}. Restore the code that the run trained with, or start a new run."
        )


def format_network_source(config: Config) -> str:
    """Return the key and the value that select the code of the networks."""
    layers = config.net.layers
    return f"net.layers: {layers}" if layers else f"algo.name: {config.algo.name}"


def find_network_mismatch(
    checkpoint: dict[str, Any], module: torch.nn.Module
) -> tuple[str, str] | None:
    """Return the name of a network of `module` that differs from the saved one, and how it does.

    Formats before 4 have no signatures, so only their parameter counts can be compared.
    """
    signatures = checkpoint["network_signatures"]
    differences = [
        (name, find_signature_difference(signatures[name], signature))
        for name, signature in collect_signatures(module).items()
        if name in signatures
    ]
    for key, tensor in module.state_dict().items():
        saved = checkpoint["state_dict"].get(key, tensor)
        if torch.is_tensor(tensor) and saved.shape != tensor.shape:
            counts = f"{tensor.numel():,} parameters where the checkpoint has {saved.numel():,}"
            differences.append((key.removesuffix(".flat"), f"it has {counts}"))
    return next(((name, difference) for name, difference in differences if difference), None)


def validate_resume_config(checkpoint: dict[str, Any], config: Config, spaces: SpaceCodec) -> None:
    """Raise BadInputError unless a run with `config` and `spaces` can continue `checkpoint`."""
    if not is_resumable(checkpoint):
        raise BadInputError(
            "The checkpoint holds weights only, so training cannot resume from it. Pass it as "
            "init_from to start a new run from those weights. With a replay buffer, best.ckpt is "
            "resumable only if the run has checkpoint.resumable_best=true."
        )
    saved, current = (
        flatten_config(redact_config(asdict(c))) for c in (get_config(checkpoint), config)
    )
    # The defaults of keys that the run's rule does not read may have changed between releases.
    ignored_keys = [*RESUME_MUTABLE_KEYS, *(f"rule.{key}" for key in list_unused_keys(config.rule))]
    # A migration sets this key for any environment. The DataModule checks whether it has an effect.
    if "action_masks" in checkpoint.get("config_updates", {}).get("env", {}):
        ignored_keys.append("env.action_masks")
    differences = [
        f"{key} is {current.get(key)!r}, but the checkpoint has {saved.get(key)!r}"
        for key in {**saved, **current}
        if repr(saved.get(key, {})) != repr(current.get(key, {}))
        and not has_key_prefix(key, ignored_keys)
        and not is_replaced_credential(saved.get(key), current.get(key))
    ]
    if differences:
        raise BadInputError(
            f"{'; '.join(differences)}. "
            f"A resumed run may change only {', '.join(RESUME_MUTABLE_KEYS)}."
        )
    for budget in BUDGET_KEYS:
        completed_count = get_datamodule_state(checkpoint)["progress"][budget]
        # The run's own budget may have been exceeded by part of an iteration.
        if current[budget] not in (None, saved[budget]) and current[budget] < completed_count:
            raise BadInputError(
                f"{budget} is the new total, and the checkpoint already has "
                f"{completed_count:,} {budget}."
            )
    if checkpoint["spaces"] != spaces.description:
        raise BadInputError(f"env.id: the spaces of {config.env.id} differ from the checkpoint's.")
    require_unchanged_sources(checkpoint["source_hashes"], config)
