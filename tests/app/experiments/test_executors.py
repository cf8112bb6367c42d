"""The local executor's scheduling, and studies on a real SLURM cluster where there is one."""

import json
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.helpers import (
    SMALL_RUN_ARGUMENTS,
    assert_same_run,
    needs_gpu,
    read_csv_rows,
    read_summary,
    start_cli,
    wait_until,
)

from inferl import BadInputError, compare
from inferl.app.config.loading import load_config
from inferl.app.experiments import local_executor, resources
from inferl.app.experiments.planner import TrialPlanner
from inferl.app.training import machine_limits

RUN_ARGUMENTS = [*SMALL_RUN_ARGUMENTS, "net.backend=torch", "diagnostics.every=None"]


def make_trials(count, *overrides):
    planner = TrialPlanner([])
    configs = (load_config("dqn", [RUN_ARGUMENTS, overrides, {"seed": n}]) for n in range(count))
    return [planner.make_trial(Path(), config) for config in configs]


def list_assignments(pool, trials):
    assignments = map(pool.acquire_resources, trials)
    return [item if item is None else item.get("CUDA_VISIBLE_DEVICES", "") for item in assignments]


@pytest.mark.parametrize(
    ("override", "trials_per_gpu", "expected"),
    [
        ("trainer.devices=1", 1, ["4", "5", "7", None]),
        ("trainer.devices=1", 2, ["4", "5", "7", "4", "5", "7", None]),
        ("trainer.devices=2", 2, ["4,5", "7,4", "5,7", None]),
        ("trainer.devices=[1]", 2, ["", "", None]),
        ("threads=3", 9, ["4", "5", None]),
    ],
)
def test_pool_spreads_trials_over_gpus(override, trials_per_gpu, expected, monkeypatch):
    monkeypatch.setattr(resources, "list_visible_gpus", lambda: ["4", "5", "7"])
    monkeypatch.setattr(resources, "count_cores", lambda: 8)
    pool = resources.ResourcePool(None, trials_per_gpu)
    trials = make_trials(len(expected), "trainer.accelerator=gpu", override)
    assert list_assignments(pool, trials) == expected
    pool.release_resources(trials[0])
    assert pool.acquire_resources(trials[-1]) is not None


@pytest.mark.parametrize(
    ("line", "filename"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_pool_fits_trials_in_cgroup_memory(line, filename, monkeypatch):
    for name, text in {
        "cgroup": line,
        filename: "2500000000\n",
        "job/step/memory.max": "max",
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(machine_limits, "PROCESS_CGROUPS_PATH", Path("cgroup"))
    monkeypatch.setattr(machine_limits, "CGROUP_ROOT", Path())
    monkeypatch.setattr(resources, "count_cores", lambda: 8)
    trials = make_trials(3, "algo.buffer_size=1e7")  # 0.64 GB each, and the process's own
    assert list_assignments(resources.ResourcePool(None, 1), trials) == ["", "", None]
    assert list_assignments(resources.ResourcePool(3, 1), trials) == ["", "", ""]


def test_two_commands_share_trials(monkeypatch):
    started_seeds = []
    start_process = local_executor.start_trial_process

    def record_start(trial, variables):
        started_seeds.append(trial.config.seed)
        return start_process(trial, variables)

    monkeypatch.setattr(local_executor, "start_trial_process", record_start)
    trials = make_trials(3, "steps=5")
    with ThreadPoolExecutor() as threads:
        for outcomes in threads.map(lambda _: dict(local_executor.run_trials(trials, 1)), range(2)):
            assert outcomes == dict.fromkeys(trials)
    assert sorted(started_seeds) == [0, 1, 2]


@needs_gpu
def test_trials_share_gpu():
    trials = make_trials(2, "trainer.accelerator=gpu", "steps=50")
    assert dict(local_executor.run_trials(trials, trials_per_gpu=2)) == dict.fromkeys(trials)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["executor=pbs"], "executor must be"),
        (["slurm.partition=a"], "needs executor=slurm"),
        (["executor=slurm", "slurm.time=1"], "slurm.time must be"),
        (["executor=slurm", "slurm.array=1-3"], "not an sbatch option that can be set"),
        (["executor=slurm", {"slurm": {"comment": "a\nrm x"}}], "one line"),
        (["executor=slurm"], "needs sbatch"),
        (["trainer.num_nodes=2"], "one node"),
    ],
)
def test_invalid_executor_is_rejected_before_writing(arguments, message, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BadInputError, match=message):
        compare("dqn", *arguments, out="out")
    assert not Path("out").exists()


@pytest.mark.slurm
def test_slurm_study_matches_local_after_requeue_and_killed_submitter():
    if not shutil.which("sinfo") or subprocess.run(["scontrol", "ping"]).returncode:
        pytest.skip("needs a running SLURM cluster")
    arguments = ["dqn", *RUN_ARGUMENTS, "rule.name=pc,bp", "lr_grid=1e-3,3e-3", "steps=3000"]
    arguments += ["seeds=1", "tuning_seeds=1", "max_extensions=1", "checkpoint.every=1e6"]
    slurm_arguments = [*arguments, "executor=slurm", "slurm.comment=a 'b' $c", "out=on slurm"]
    submitter = start_cli("compare", *slurm_arguments)
    requeued_runs = []

    def requeue_running_trial(directory, command):
        def list_running():
            paths = Path(directory).glob("*/metrics.csv")
            return [path.parent for path in paths if 0 < len(read_csv_rows(path)) < 20]

        wait_until(list_running, submitter, timeout=900)
        run = list_running()[0]
        subprocess.run([*command, run.with_suffix(".job").read_text()], check=True)
        wait_until(lambda: read_summary(run)["status"] == "stopped", submitter)
        assert 0 < read_summary(run)["env_steps"] < 3000
        requeued_runs.append(run)

    def release_requeued_job():
        """SLURM holds a requeued job for two minutes. In the same second, it could not start."""
        job_id = requeued_runs[-1].with_suffix(".job").read_text()
        state_command = ["squeue", "--noheader", "--format=%t", "--jobs", job_id]
        wait_until(lambda: subprocess.check_output(state_command).strip() == b"PD", submitter)
        subprocess.run(["scontrol", "update", f"JobId={job_id}", "StartTime=now+5"], check=True)

    requeue_running_trial("on slurm/tuning", ["scontrol", "requeue"])  # as in a pre-emption
    release_requeued_job()
    requeue_running_trial("on slurm", ["scancel", "--signal=USR2"])  # the time limit's warning
    release_requeued_job()
    submitter.send_signal(signal.SIGKILL)
    submitter.communicate()
    job_ids = {path: path.read_text() for path in Path("on slurm").rglob("*.job")}
    compare(*slurm_arguments)
    assert {path: path.read_text() for path in Path("on slurm").rglob("*.job")} == job_ids

    compare(*arguments, out="local")
    for run in requeued_runs:
        assert_same_run(run, "local" / run.relative_to("on slurm"))
    tables, manifests = [], []
    for directory in (Path("on slurm"), Path("local")):
        manifests.append(json.loads((directory / "study.json").read_text()))
        rows = read_csv_rows(directory / "results.csv")
        tables.append([{k: v for k, v in row.items() if "per_second" not in k} for row in rows])
    assert manifests[0] == manifests[1]
    assert tables[0] == tables[1]
