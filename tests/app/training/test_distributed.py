"""Real processes, over gloo on loopback."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
import torch
import toy_envs
from support import distributed_gradient
from support.helpers import (
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_ARGUMENTS,
    assert_same_run,
    build_environment,
    needs_gpu,
    read_checkpoint,
    read_csv_rows,
    read_summary,
    start_cli,
    wait_until,
)

from inferl import BadInputError, TrainingError, resume, train
from inferl.app.config.registry import ALGORITHMS

TWO_RANK_Q_METHODS = ["ddqn", "dvdqn"]  # the others differ only in their targets
TWO_RANK_ARGUMENTS = [
    *SMALL_RUN_ARGUMENTS,
    "algo.n_step=3",
    "env.num_envs=2",
    "algo.batch_size=15",
    "trainer.devices=2",
]


def run_torchrun(*arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [sys.executable, *launcher, f"--master-port={find_free_port()}", *arguments]
    process = subprocess.run(
        command, env=build_environment(), capture_output=True, text=True, timeout=300
    )
    assert process.returncode == 0, process.stderr


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def read_stored_serials(run):
    parts = [rank["buffer"] for rank in read_checkpoint(run)["ReplayDataModule"]["ranks"]]
    queued_serials = [
        step["serial"] for part in parts for queue in part["n_step_queues"] for step in queue
    ]
    return sorted(
        queued_serials
        + [n for part in parts for n in part["storage"]["columns"]["serial"].tolist()]
    )


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    return train("ddqn", TWO_RANK_ARGUMENTS, steps=320, out=tmp_path_factory.mktemp("unbroken"))


def list_gradient_cases():
    cases = [
        f"{name} algo.reduction={reduction} {rule}"
        for name in ALGORITHMS
        for reduction in ("sum", "mean")
        for rule in ("rule.name=bp", "rule.solver=sequential")
    ]
    cases += [f"{name} rule.solver=gradient rule.steps=4" for name in ("ddqn", "ppo")]
    cases += [
        f"{name} env.id=Pendulum-v1 algo.entropy_bonus=0.1 {rule}"
        for name in SMALL_POLICY_OVERRIDES
        for rule in ("rule.name=bp", "rule.presynaptic=settled")
    ]
    cases.append("dvdqn rule.name=bp algo.members=3 algo.random_prior=1 algo.bootstrap=0.5")
    cases.append("dvdqn rule.name=bp algo.target_draw=row")
    cases += [f"{name} rule.name=bp net.backend=graph" for name in ("ppo", "vdqn")]
    return cases


def test_two_rank_gradient_matches_single_process(torchrun_directory):
    first, second = (torch.load(torchrun_directory / f"rank{rank}.pt") for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    expected = {
        arguments: distributed_gradient.compute_gradients(arguments, slice(None), distributed=False)
        for arguments in list_gradient_cases()
    }
    torch.testing.assert_close(first, expected, rtol=1e-9, atol=1e-9)


def test_ranks_collect_distinct_episodes_and_log_all(uninterrupted_run):
    ranks = read_checkpoint(uninterrupted_run)["ReplayDataModule"]["ranks"]
    observation_sets = [
        set(map(tuple, r["buffer"]["storage"]["columns"]["observation"].tolist())) for r in ranks
    ]
    assert [len(observations) for observations in observation_sets] == [50, 50]
    assert not observation_sets[0] & observation_sets[1]
    active_step_count = sum(
        len(runner["actions"]) for rank in ranks for runner in rank["env_runners"]
    )
    assert (
        sum(int(row["length"]) for row in read_csv_rows(uninterrupted_run / "episodes.csv"))
        + active_step_count
        == 320
    )
    assert (
        read_summary(uninterrupted_run)["env_steps"],
        read_summary(uninterrupted_run)["updates"],
    ) == (320, 291)


def run_two_slurm_nodes(*arguments):
    """Run a command as two nodes of one task. NCCL then lets them share a GPU."""
    job = {"SLURM_JOB_NAME": "test", "SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "1"}
    job.update(SLURM_LOCALID="0", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(find_free_port()))
    job.update(NCCL_SOCKET_IFNAME="lo")
    environments = [
        build_environment(**job, SLURM_PROCID=n, SLURM_NODEID=n, NCCL_HOSTID=n) for n in "01"
    ]
    arguments = [*arguments, "trainer.devices=1", "trainer.num_nodes=2"]
    nodes = [start_cli(*arguments, env=environment) for environment in environments]
    outputs = [node.communicate(timeout=300) for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], outputs
    assert not any("Not using" in errors for _, errors in outputs), outputs
    return [stdout for stdout, _ in outputs]


def test_two_slurm_nodes_match_local_launcher(uninterrupted_run):
    outputs = run_two_slurm_nodes("train", "ddqn", *TWO_RANK_ARGUMENTS, "steps=320", "out=run")
    assert outputs == ["run\n", ""]
    assert_same_run("run", uninterrupted_run)


@pytest.fixture(scope="module")
def torchrun_directory(tmp_path_factory):
    """In one launch, train uninterrupted and with a resume, and compute the gradient cases."""
    out = tmp_path_factory.mktemp("every")
    ranks = {"trainer.devices": 2, "env.num_envs": 2}
    settings = dict.fromkeys(TWO_RANK_Q_METHODS, TWO_RANK_ARGUMENTS) | {
        name: [small, ranks] for name, small in SMALL_POLICY_OVERRIDES.items()
    }
    settings["dqn"] = [TWO_RANK_ARGUMENTS, {"algo.normalise_observations": True}]
    settings["ppo"].append({"env.id": "Hopper-v5"})
    script = f"""
import torch, inferl
from support import distributed_gradient
from inferl.modules.algorithm import Algorithm
for name, arguments in {settings}.items():
    out = "{out}/" + name
    state = lambda m: [m.state_dict(), m.trainer.datamodule.normalizer.state_dict()]
    Algorithm.on_train_end = lambda m: torch.save(state(m), f"{{out}}{{m.global_rank}}.pt")
    inferl.train(name, arguments, steps=150, out=out + "-broken")
    torch.distributed.barrier()
    inferl.resume(out + "-broken", steps=320)
    inferl.train(name, arguments, steps=320, out=out)
distributed_gradient.save_rank_gradients({list_gradient_cases()}, "{out}")
"""
    (out / "script.py").write_text(script)
    run_torchrun(out / "script.py")
    return out


@pytest.mark.parametrize("name", [*TWO_RANK_Q_METHODS, *SMALL_POLICY_OVERRIDES])
def test_torchrun_ranks_resume_exactly_with_equal_state(torchrun_directory, name):
    run = torchrun_directory / name
    assert read_summary(run)["updates"] > 2
    assert len({row["length"] for row in read_csv_rows(run / "episodes.csv")}) > 2
    assert_same_run(run, f"{run}-broken")
    torch.testing.assert_close(*(torch.load(f"{run}{rank}.pt") for rank in "01"), rtol=0, atol=0)


def test_torchrun_matches_local_launcher(torchrun_directory, uninterrupted_run):
    assert_same_run(torchrun_directory / "ddqn", uninterrupted_run)


def test_normalizer_counts_steps_of_both_ranks(torchrun_directory):
    saved = read_checkpoint(torchrun_directory / "dqn")["normalizer"]
    assert saved["standardized"].all()
    assert saved["observations"][0] > 100  # the buffers of both ranks hold 100 transitions
    saved = read_checkpoint(torchrun_directory / "a2c")["RolloutDataModule"]["normalizer"]
    assert saved["observations"][0] == saved["returns"][0] == 312  # 26 rollouts of 3 iterations


@pytest.mark.parametrize("name", ["cem", "ppo"])
def test_on_policy_resume_with_fewer_ranks(torchrun_directory, name):
    first = torchrun_directory / name
    last = first / "checkpoints/last.ckpt"
    run = train(first / "config.yaml", "trainer.devices=1", ckpt_path=last, steps=500)
    assert read_summary(run)["updates"] > read_summary(first)["updates"]


def test_resume_with_other_rank_count_keeps_transitions():
    run = train("ddqn", TWO_RANK_ARGUMENTS, "algo.buffer_size=1000", "trainer.devices=1", steps=60)
    for devices, steps in ((2, 120), (1, 180)):
        resume(run, steps=steps, trainer={"devices": devices})
        assert read_stored_serials(run) == list(range(1, steps + 1))
        assert read_summary(run)["updates"] == steps - 29


def test_new_rank_gets_config_and_delays_updates_until_buffer_has_data():
    table = {"id": "toy_envs:RewardTable-v0", "kwargs": {"rewards": {0: 1, 1: 1}}, "num_envs": 1}
    early = ["algo.n_step=5", "algo.learning_starts=0", "trainer.devices=1"]
    run = resume(
        train("ddqn", TWO_RANK_ARGUMENTS, early, env=table, steps=5), "trainer.devices=2", steps=25
    )
    assert read_summary(run)["updates"] == 1 + 11  # at step 5, and from step 15 on
    assert [row["return"] for row in read_csv_rows(run / "episodes.csv")] == ["8.0", "8.0"]


def test_process_group_signal_saves_and_stops_both_ranks():
    arguments = ["train", "ddqn", *TWO_RANK_ARGUMENTS, "episodes=1e6", "out=run"]
    process = start_cli(*arguments, "wandb.mode=offline", start_new_session=True)
    wait_until(
        lambda: Path("run/metrics.csv").exists() and read_csv_rows("run/metrics.csv"), process
    )
    for child in psutil.Process(process.pid).children():  # as scancel does
        if child.name() == "wandb-core":  # it has its own session
            child.terminate()
    os.killpg(process.pid, signal.SIGTERM)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGTERM, errors
    saved = read_checkpoint("run")["ReplayDataModule"]
    assert (len(saved["ranks"]), saved["progress"]["steps"]) == (
        2,
        read_summary("run")["env_steps"],
    )


def test_failure_on_second_rank_ends_run():
    faulty_env = {"id": "toy_envs:FaultInjection-v0", "kwargs": {"fault": "second rank", "at": 30}}
    with pytest.raises(TrainingError, match="Another rank"):
        train("ddqn", TWO_RANK_ARGUMENTS, env=faulty_env, steps=1000)


def test_launcher_rejects_environment_registered_only_in_parent(monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", toy_envs)
    gym.register("OnlyHere-v0", toy_envs.ConstantRewardEnv)
    with pytest.raises(BadInputError, match="my_module:MyEnv-v0"):
        train("ddqn", TWO_RANK_ARGUMENTS, "env.id=only_here:OnlyHere-v0")
    assert not os.listdir()


@needs_gpu
def test_two_nccl_ranks_on_one_gpu_resume_exactly():
    arguments = ["train", "ddqn", *TWO_RANK_ARGUMENTS, "trainer.accelerator=gpu"]
    run_two_slurm_nodes(*arguments, "steps=200", "out=expected")
    run_two_slurm_nodes(*arguments, "steps=100", "out=resumed")
    run_two_slurm_nodes("resume", "resumed", "steps=200")
    assert_same_run("resumed", "expected")


@needs_gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpu_resume_is_exact():
    arguments = [*TWO_RANK_ARGUMENTS, "trainer.accelerator=gpu"]
    assert_same_run(
        resume(train("ddqn", arguments, steps=100), steps=200), train("ddqn", arguments, steps=200)
    )
