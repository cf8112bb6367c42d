"""Upgrades checkpoints of released formats, one version at a time.

These functions describe past releases, so they use literal keys and constants on plain
dictionaries, and import nothing from the rest of the package.
"""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np
import torch

# Each maps the keys of formats 1 to 3 to those of format 4.
FORMAT_4_DATAMODULE_KEYS = {
    "ReplayData": "ReplayDataModule",
    "RolloutData": "RolloutDataModule",
    "EpisodeData": "EpisodeDataModule",
    "TableData": "TransitionTableDataModule",
    "SupervisedData": "OptimalValueDataModule",
}
FORMAT_4_RANK_KEYS = {
    "random": "rng",
    "globals": "global_rng",
    "players": "env_runners",
    "experience": "buffer",
}
FORMAT_4_BUFFER_KEYS = {
    "waiting": "n_step_queues",
    "under_way": "active_episodes",
    "ended": "completed_episodes",
    "discounted": "discounted_returns",
    "squares": "return_square_sum",
}


def migrate_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Upgrade `checkpoint` in place from its `format_version` to the current format.

    If a value in the run's config.yaml is outdated, `config_updates` receives its replacement.
    """
    for migrate in MIGRATIONS[checkpoint["format_version"] - 1 :]:
        migrate(checkpoint)
        checkpoint["format_version"] += 1


def _migrate_format_1(checkpoint: dict[str, Any]) -> None:
    """Format 1 had no normalizer, clock.csv or diagnostics."""
    empty = torch.zeros(0, dtype=torch.float64)
    normalizer = {"on": False, "observations": (0, empty, empty), "returns": (0, 0.0)}
    _get_data_state(checkpoint)["normalisers"] = normalizer
    checkpoint["callbacks"]["Recorder"].update(clock="step,seconds\n", diagnostics=(-1, {}))


def _migrate_format_2(checkpoint: dict[str, Any]) -> None:
    """Format 2 read an image as a plain vector, and did not preprocess Atari games."""
    env = checkpoint["config"]["env"]
    observation = checkpoint["spaces"]["observation"]
    if _is_image(observation):
        env["channels"] = "none"
    # 128 is the size of the console's RAM, and 160 the width of its screen.
    if observation.get("dtype") == "uint8" and {128, 160} & set(observation["shape"]):
        env["atari"] = {"enabled": False}


def _migrate_format_3(checkpoint: dict[str, Any]) -> None:
    """Format 3 stored no scaling, dtypes of discrete spaces, signatures or source hashes."""
    leaves = list(_iterate_leaves(checkpoint["spaces"]["observation"]))
    action = checkpoint["spaces"]["action"]
    checkpoint["space_dtypes"] = {
        "observation": [_get_dtype(leaf) for leaf in leaves],
        "action": _get_dtype(action),
    }

    rescale = checkpoint["config"]["env"]["rescale"]
    observation = np.concatenate([_scale_observation(leaf, rescale) for leaf in leaves], axis=1)
    action_center, action_width = _scale_box(action.get("low", []), action.get("high", []))
    checkpoint["scaling"] = {
        "observation": {
            "center": torch.tensor(observation[0]),
            "width": torch.tensor(observation[1]),
            "float64": False,
        },
        "action": {
            "center": torch.tensor(action_center),
            "width": torch.tensor(action_width),
            "use_sinh": torch.zeros(len(action_center), dtype=torch.bool),
            "squashable": torch.ones(len(action_center), dtype=torch.bool),
        },
    }
    normalizer = _get_data_state(checkpoint)["normalisers"]
    normalizer["unit"] = torch.ones_like(normalizer["observations"][1])
    checkpoint["network_signatures"] = {}
    checkpoint["source_hashes"] = {}
    if checkpoint["config"]["eval"]["step_cap"] == 10_000:  # the default, which cut episodes short
        checkpoint["config"]["eval"]["step_cap"] = None
        checkpoint["config_updates"] = {"eval": {"step_cap": None}}
    _rename_format_3_keys(checkpoint)
    _split_recorder_state(checkpoint)


def _rename_format_3_keys(checkpoint: dict[str, Any]) -> None:
    """Give the state of the module and the DataModule the keys of format 4."""
    state = _get_data_state(checkpoint)
    _rename_keys(checkpoint, FORMAT_4_DATAMODULE_KEYS)
    _rename_keys(
        checkpoint, {"metric_totals": "metric_sums", "target_moves": "target_update_count"}
    )
    _rename_keys(state, {"normalisers": "normalizer"})
    _rename_keys(state["normalizer"], {"on": "enabled"})
    checkpoint["normalizer"] = state["normalizer"]
    for rank in state["ranks"]:
        _rename_keys(rank, FORMAT_4_RANK_KEYS)
        _rename_keys(rank["buffer"], FORMAT_4_BUFFER_KEYS)
        _rename_keys(rank["buffer"].get("storage", {}), {"oldest": "oldest_index"})
        rank["pending_batches"] = []


def _split_recorder_state(checkpoint: dict[str, Any]) -> None:
    """Format 3 had one callback for evaluation, diagnostics, timing, the CSV files and W&B."""
    state = checkpoint["callbacks"].pop("Recorder")
    diagnostics_step, diagnostics = state["diagnostics"]
    checkpoint["callbacks"] |= {
        "ReturnTracker": {"recent_returns": state["recent"], "return_sum": state["total_return"]},
        "Evaluator": {"best_metrics": state["best"], "capped_count": 0, "is_pending": False},
        "DiagnosticsCallback": {"last_step": diagnostics_step, "metrics": diagnostics},
        "MetricsCallback": {"last_row_step": state["last_row_step"]},
        "TrainingTimer": {key: state[key] for key in ("train_seconds", "checkpoint_seconds")},
        "ResumableCsvLogger": {
            "metrics": state["metrics"],
            "timing": state["clock"],
            "episodes": state["episodes"],
        },
        "WandbTracking": state["wandb"],
    }


def _rename_keys(state: dict[str, Any], new_keys: dict[str, str]) -> None:
    for old_key in new_keys.keys() & state.keys():
        state[new_keys[old_key]] = state.pop(old_key)


def _migrate_format_4(checkpoint: dict[str, Any]) -> None:
    """Set the keys that format 5 added to the values that reproduce format 4."""
    _keep_atari_wrapper(checkpoint)
    _add_episode_infos(checkpoint)
    _keep_format_4_observations(checkpoint)
    _migrate_format_4_replay(checkpoint)
    _ignore_action_masks(checkpoint)


def _keep_format_4_observations(checkpoint: dict[str, Any]) -> None:
    """Format 4 found no images in a Dict or Tuple, and adapted to neither codes nor large values.

    The normalizer's state selects its columns, so those two need no change to the config.
    """
    space = checkpoint["spaces"]["observation"]
    if "parts" in space and any(map(_is_image, _iterate_leaves(space))):
        for config in (checkpoint["config"], checkpoint.setdefault("config_updates", {})):
            config.setdefault("env", {})["channels"] = "none"

    data_keys = checkpoint.keys() & FORMAT_4_DATAMODULE_KEYS.values()
    for state in (checkpoint, *(checkpoint[key] for key in data_keys)):
        normalizer = dict(state["normalizer"])  # the two states may be one object
        is_enabled = normalizer.pop("enabled")
        state["normalizer"] = normalizer | {
            "standardized": torch.full_like(normalizer["unit"], is_enabled, dtype=torch.bool),
            "candidates": torch.zeros_like(normalizer["unit"], dtype=torch.bool),
            "codes": {"column_ranges": [], "maxima": []},
            "standardizes_codes": False,
        }


def _ignore_action_masks(checkpoint: dict[str, Any]) -> None:
    """Format 4 applied no action masks."""
    if checkpoint["spaces"]["action"]["kind"] == "Discrete":
        for config in (checkpoint["config"], checkpoint.setdefault("config_updates", {})):
            config.setdefault("env", {})["action_masks"] = False
    data_keys = checkpoint.keys() & FORMAT_4_DATAMODULE_KEYS.values()
    for state in (checkpoint, *(checkpoint[key] for key in data_keys)):
        state["is_masked"] = False


def _add_episode_infos(checkpoint: dict[str, Any]) -> None:
    """Format 4 logged no `info` values. A weights-only checkpoint has no callbacks."""
    checkpoint.get("callbacks", {}).get("ReturnTracker", {})["recent_infos"] = []


def _migrate_format_4_replay(checkpoint: dict[str, Any]) -> None:
    """Format 4 stored one-hot vectors, and only float32.

    A row now has the other entries first, and then the column index of each one-hot 1.
    """
    leaves = list(_iterate_leaves(checkpoint["spaces"]["observation"]))
    is_discrete = [leaf["kind"] in ("Discrete", "MultiDiscrete") for leaf in leaves]
    is_float64 = checkpoint["scaling"]["observation"]["float64"]
    if not (any(is_discrete) or is_float64):
        return
    is_one_hot = torch.tensor(np.repeat(is_discrete, list(map(_count_encoded_entries, leaves))))
    index_count = sum(np.size(leaf["start"]) for leaf in compress(leaves, is_discrete))
    dtype = torch.float64 if is_float64 else torch.float32
    for rank in checkpoint.get("ReplayDataModule", {}).get("ranks", []):
        columns = rank["buffer"]["storage"]["columns"]
        for name in ("observation", "next_observation"):
            rows = columns[name]
            indices = (rows.bool() & is_one_hot).nonzero()[:, 1].view(len(rows), index_count)
            columns[name] = torch.cat([rows[:, ~is_one_hot].to(dtype), indices.to(dtype)], 1)


def _keep_atari_wrapper(checkpoint: dict[str, Any]) -> None:
    """Format 4 did not use ALE's vector environment, whose preprocessing differs."""
    env = checkpoint["config"]["env"]
    atari = env.get("atari", {})
    stack_shape = [atari.get("stack"), atari.get("size"), atari.get("size")]
    if atari.get("enabled") and checkpoint["spaces"]["observation"].get("shape") == stack_shape:
        atari["native"] = False


MIGRATIONS = (_migrate_format_1, _migrate_format_2, _migrate_format_3, _migrate_format_4)


def _get_data_state(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the DataModule's state in a checkpoint of format 1, 2 or 3."""
    (key,) = FORMAT_4_DATAMODULE_KEYS.keys() & checkpoint.keys()
    state: dict[str, Any] = checkpoint[key]
    return state


def _is_image(space: dict[str, Any]) -> bool:
    """Return whether format 3 detects an image in `space` under env.channels=auto."""
    shape = np.ravel(space["n"]) if space["kind"] == "MultiBinary" else space.get("shape", [])
    if not 2 <= len(shape) <= 4:
        return False
    if len(shape) == 2 and space.get("dtype") not in ("uint8", "bool"):
        return False
    channels_last = len(shape) > 2 and shape[-1] <= shape[-3]
    return bool(min(shape[-3:-1] if channels_last else shape[-2:]) >= 5)


def _iterate_leaves(space: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "parts" not in space:
        yield space
    for part in space.get("parts", []):
        yield from _iterate_leaves(part[1] if space["kind"] == "Dict" else part)


def _get_dtype(leaf: dict[str, Any]) -> str:
    return str(leaf.get("dtype", "int8" if leaf["kind"] == "MultiBinary" else "int64"))


def _count_encoded_entries(leaf: dict[str, Any]) -> int:
    if leaf["kind"] == "Box":
        return len(leaf["low"])
    return int(np.sum(leaf["nvec"]) if leaf["kind"] == "MultiDiscrete" else np.prod(leaf["n"]))


def _scale_box(low_values: list[float], high_values: list[float]) -> np.ndarray:
    """Return the centers and widths of format 3, with shape [2, entries]."""
    low, high = np.array(low_values, float), np.array(high_values, float)
    center, width = np.zeros(len(low)), np.ones(len(low))
    bounded = (low > -1e9) & (low < high) & (high < 1e9)
    center[bounded] = (high[bounded] + low[bounded]) / 2
    width[bounded] = (high[bounded] - low[bounded]) / 2
    return np.stack([center, width])


def _scale_observation(leaf: dict[str, Any], rescale: bool) -> np.ndarray:
    """Return the centers and widths of format 3, with shape [2, encoded entries]."""
    if leaf["kind"] == "Box" and rescale:
        return _scale_box(leaf["low"], leaf["high"])
    size = _count_encoded_entries(leaf)
    width = np.maximum(leaf["high"], 1.0) if leaf.get("dtype") == "uint8" else np.ones(size)
    return np.stack([np.zeros(size), width])
