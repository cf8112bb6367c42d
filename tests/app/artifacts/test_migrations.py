"""Run directories of every released format, and the returns that a release gave for them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_networks
from gymnasium import spaces
from support.bandits import make_codec
from support.helpers import ROOT, read_checkpoint, read_csv_rows, read_summary
from torch.utils._pytree import tree_leaves

from inferl import BadInputError, evaluate, load_agent, resume
from inferl.app.artifacts.checkpoint_io import FORMAT_VERSION, get_datamodule_state
from inferl.app.artifacts.migrations import migrate_checkpoint
from inferl.datamodules.buffers.observation_packing import ObservationPacker
from inferl.datamodules.normalization import RunningNormalizer

DATA_DIRECTORY = ROOT / "tests/data"
EXPECTED_RETURNS = json.loads((DATA_DIRECTORY / "evaluation_returns.json").read_text())
RUN_NAMES = sorted(
    path.relative_to(DATA_DIRECTORY).as_posix() for path in DATA_DIRECTORY.glob("format-*/*")
)


def copy_run(name):
    return Path(shutil.copytree(DATA_DIRECTORY / name, "run"))


def list_stored_values(rank_state):
    """Return a buffer's numbers, sorted, so that key names and row order do not matter."""
    buffer = rank_state.get("experience") or rank_state.get("buffer") or {}
    tensors = [leaf for leaf in tree_leaves(buffer) if torch.is_tensor(leaf)]
    return sorted(value for tensor in tensors for value in tensor.flatten().tolist())


def test_every_format_has_fixture():
    assert {name.partition("/")[0] for name in RUN_NAMES} == {
        f"format-{version}" for version in range(1, FORMAT_VERSION + 1)
    }


@pytest.mark.parametrize("name", RUN_NAMES)
def test_released_run_evaluates_identically(name):
    returns = evaluate(DATA_DIRECTORY / name, episodes=3)["returns"]
    assert returns == pytest.approx(EXPECTED_RETURNS[name], rel=1e-4)


@pytest.mark.parametrize("name", RUN_NAMES)
def test_released_run_resumes_with_all_state(name):
    run = copy_run(name)
    old_checkpoint, old_summary = read_checkpoint(run), read_summary(run)
    old_tables = {table: read_csv_rows(run / table) for table in ("episodes.csv", "metrics.csv")}
    resume(run, "net.backend=torch")  # the budget is spent, so this saves the state again

    new_checkpoint, new_summary = read_checkpoint(run), read_summary(run)
    assert new_checkpoint["format_version"] == FORMAT_VERSION
    assert new_checkpoint["config"]["eval"]["step_cap"] is None
    assert old_checkpoint["config"]["rule"].items() <= new_checkpoint["config"]["rule"].items()
    assert new_checkpoint["global_step"] == old_summary["updates"]
    torch.testing.assert_close(new_checkpoint["state_dict"], old_checkpoint["state_dict"])
    torch.testing.assert_close(
        *(
            [each["state"] for each in c["optimizer_states"]]
            for c in (new_checkpoint, old_checkpoint)
        )
    )
    (old_state,) = (value for key, value in old_checkpoint.items() if "Data" in key)
    old_rank, new_rank = old_state["ranks"][0], get_datamodule_state(new_checkpoint)["ranks"][0]
    if not name.endswith(
        "image"
    ):  # loading frames renumbers them; the frame storage tests cover that
        assert list_stored_values(new_rank) == list_stored_values(old_rank)
    for key in old_summary.keys() - {"train_seconds", "checkpoint_seconds", "versions"}:
        assert new_summary[key] == old_summary[key], key
    assert new_summary["train_seconds"] > 0.5 * old_summary["train_seconds"]

    resume(run, steps=old_summary["env_steps"] + 60)
    assert read_summary(run)["updates"] >= old_summary["updates"]
    assert read_summary(run)["env_steps"] == old_summary["env_steps"] + 60
    for table, old_rows in old_tables.items():
        # The last row of metrics.csv may be partial, and a resumed run omits such a row.
        for old_row, new_row in zip(old_rows[:-1], read_csv_rows(run / table), strict=False):
            assert old_row.items() <= new_row.items()


def test_format_3_run_keeps_scaling_after_resume():
    run = resume(copy_run("format-3/wide-bounds"))
    returns = evaluate(run, episodes=3)["returns"]
    assert returns == pytest.approx(EXPECTED_RETURNS["format-3/wide-bounds"], rel=1e-4)


def test_format_3_run_rejects_other_parameter_count(monkeypatch):
    monkeypatch.setattr(toy_networks, "with_block_on_top", toy_networks.make_mlp)
    with pytest.raises(BadInputError, match=r"^net\.layers: .* parameters where the checkpoint"):
        load_agent(DATA_DIRECTORY / "format-3/wide-bounds")


def test_format_4_one_hot_buffer_becomes_indices():
    image = spaces.Box(0, 255, (2, 5, 5, 3), np.uint8)
    space = spaces.Tuple([spaces.Discrete(4, start=1), image, spaces.MultiDiscrete([2, 3])], seed=0)
    codec = make_codec(space, channels="none")
    encoded = np.array([codec.encode(space.sample()) for _ in range(6)])
    checkpoint = read_checkpoint(DATA_DIRECTORY / "format-4/ddqn")
    checkpoint["spaces"] = codec.description
    columns = checkpoint["ReplayDataModule"]["ranks"][0]["buffer"]["storage"]["columns"]
    columns["observation"], columns["next_observation"] = torch.tensor(encoded).chunk(2)
    migrate_checkpoint(checkpoint)
    for config in (checkpoint["config"], checkpoint["config_updates"]):
        assert config["env"]["channels"] == "none"
    normalizer = RunningNormalizer()
    normalizer.load_state_dict(checkpoint["ReplayDataModule"]["normalizer"])
    assert not normalizer.needs_observations
    rows = torch.cat([columns["observation"], columns["next_observation"]]).numpy()
    packer = ObservationPacker(codec.encode, keeps_float64=False)
    np.testing.assert_array_equal(packer.unpack_rows(rows), encoded, strict=True)
