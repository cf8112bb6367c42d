import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.helpers import (
    ROOT,
    SMALL_RUN_ARGUMENTS,
    SMALL_RUN_OVERRIDES,
    build_environment,
    read_csv_rows,
    read_summary,
    start_cli,
)
from support.wandb_stub import WandbStubServer

from inferl.app.config import yaml_io


@pytest.fixture
def stub():
    with WandbStubServer() as server:
        yield server
        server.shutdown()


@pytest.fixture
def user_environment(stub, tmp_path):
    """With no WANDB_MODE, and the stub for a server."""
    variables = build_environment(**stub.build_environment(tmp_path))
    del variables["WANDB_MODE"]
    return {**variables, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run_cli(variables, *arguments):
    process = start_cli(*arguments, env=variables)
    _, errors = process.communicate(timeout=200)
    assert process.returncode == 0, errors
    return errors


def test_tracking_is_offline_by_default(stub, user_environment):
    variables = {**user_environment, "WANDB_TAGS": "first-tag,second-tag"}
    errors = run_cli(variables, "train", "ddqn", *SMALL_RUN_ARGUMENTS, "steps=60", "out=run")
    assert [line for line in errors.splitlines() if "Compiling" not in line] == [
        "Run directory: run"
    ]
    (record,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert b"recent_return" in record.read_bytes()
    assert b"second-tag" in record.read_bytes()
    assert not stub.configs


def test_resumed_run_continues_online_and_sends_missing_rows(stub, user_environment):
    arguments = [*SMALL_RUN_ARGUMENTS, "steps=200", "out=run", "wandb.mode=online"]
    run_cli(user_environment, "train", "ddqn", *arguments)
    (name,) = stub.history
    del stub.history[name][-2:]  # as if the process had been killed before sending them
    stub.summaries[name] = stub.history[name][-1]
    run_cli(user_environment, "resume", "run", "steps=300")
    assert list(stub.configs) == [name]
    logged = [(row["env_steps"], row["loss"]) for row in stub.history[name]]
    assert logged == [
        (int(row["step"]), float(row["loss"])) for row in read_csv_rows("run/metrics.csv")
    ]


def test_wandb_agent_runs_shipped_sweep_on_two_ranks(stub, user_environment):
    path = ROOT / "configs/sweeps/ddqn-cartpole-bayes.yaml"
    stub.sweep = path.read_text()
    values = {
        **SMALL_RUN_OVERRIDES,
        "optim.lr": 1e-05,
        "steps": 200,
        "trainer.devices": 2,
        "eval.every": None,
    }
    arguments = {key: {"value": value} for key, value in values.items()}
    stub.commands = [{"type": "run", "run_id": "trial1", "args": arguments, "program": ""}]
    command = ["wandb", "agent", "--count", "1", "me/inferl/sweep"]
    process = subprocess.run(
        command, env=user_environment, capture_output=True, text=True, timeout=200
    )
    assert process.returncode == 0, process.stderr
    assert "leaked" not in process.stderr and "Ignoring" not in process.stderr
    assert stub.exit_codes == {"trial1": 0}

    (run,) = Path("runs").iterdir()
    assert list(stub.configs) == ["trial1"]
    config = yaml_io.read_yaml(run / "config.yaml")
    assert (config["optim"]["lr"], config["net"]["hidden"]) == (1e-05, [16, 16])
    metric = yaml_io.read_yaml(path)["metric"]["name"]
    assert (
        stub.history["trial1"][-1][metric]
        == stub.summaries["trial1"][metric]
        == read_summary(run)[metric]
    )
