import json
import random
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support.helpers import (
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_ARGUMENTS,
    SMALL_RUN_OVERRIDES,
    assert_same_run,
    read_checkpoint,
    read_csv_rows,
    read_summary,
)

from inferl import BadInputError, TrainingError, evaluate, load_agent, train
from inferl.app.cli import main
from inferl.modules.backend import dispatch
from inferl.seeding import seed_global_rngs


def test_cli_writes_run_directory_that_eval_reads(capsys):
    assert main(["train", "ddqn", *SMALL_RUN_ARGUMENTS, "--steps=320", "log.progress=true"]) == 0
    output = capsys.readouterr()
    (run,) = Path("runs").iterdir()
    assert output.out == f"{run}\n"
    assert all(part in output.err for part in ("320/320", "steps/s", "return"))

    episodes, result = read_csv_rows(run / "episodes.csv"), read_summary(run)
    assert list(episodes[0]) == ["step", "episode", "return", "length"]
    assert [int(row["episode"]) for row in episodes] == list(range(1, len(episodes) + 1))
    assert sum(float(row["return"]) for row in episodes) == int(episodes[-1]["step"])
    assert (result["env_steps"], result["updates"], result["episodes"]) == (320, 291, len(episodes))
    assert result["mean_return"] == pytest.approx(int(episodes[-1]["step"]) / len(episodes))
    metrics = read_csv_rows(run / "metrics.csv")
    assert [int(row["step"]) for row in metrics] == [50, 100, 150, 200, 250, 300, 320]
    assert all(0 < float(row["energy"]) < float(row["loss"]) for row in metrics)

    assert main(["eval", str(run), "episodes=3"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores == evaluate(run, episodes=3)
    assert scores["mean_return"] == pytest.approx(sum(scores["returns"]) / 3)


def test_saved_config_reproduces_run():
    first = train("ddqn", SMALL_RUN_OVERRIDES, steps=300, seed=3)
    assert main(["train", str(first / "config.yaml"), "out=again"]) == 0
    assert_same_run(first, "again")
    other = train("ddqn", SMALL_RUN_OVERRIDES, steps=300, seed=4)
    assert read_csv_rows(other / "episodes.csv") != read_csv_rows(first / "episodes.csv")


def test_logging_and_evaluation_do_not_change_weights():
    runs = [
        train("ddqn", SMALL_RUN_OVERRIDES, extra, steps=300)
        for extra in ({}, {"eval.every": 7, "log.every": 13})
    ]
    assert torch.equal(*(read_checkpoint(run)["state_dict"]["online.flat"] for run in runs))


def test_train_rejects_nonempty_output_directory():
    train("dqn", SMALL_RUN_OVERRIDES, steps=10, out="run")
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("keep")
    for out, message in [
        ("run", "already holds"),
        ("notes", "not empty"),
        ("notes/mine.txt", "Cannot"),
    ]:
        with pytest.raises(BadInputError, match=message):
            train("dqn", SMALL_RUN_OVERRIDES, steps=20, out=out)
    assert (read_summary("run")["env_steps"], Path("notes/mine.txt").read_text()) == (10, "keep")


def test_best_checkpoint_matches_best_evaluation():
    run = train("ddqn", SMALL_RUN_OVERRIDES, steps=1000)
    scores = [
        (float(r["eval_return"]), int(r["step"]))
        for r in read_csv_rows(run / "metrics.csv")
        if r["eval_return"]
    ]
    assert len(scores) == 10
    best = max(scores, key=lambda entry: entry[0])  # the first of equals
    assert (read_summary(run)["best_eval_return"], read_summary(run)["best_eval_step"]) == best
    shorter = train("ddqn", SMALL_RUN_OVERRIDES, steps=best[1])
    assert torch.equal(
        load_agent(run, "best").module.online.flat, load_agent(shorter).module.online.flat
    )


def test_evaluation_terminates_without_time_limit():
    run = train(
        "dqn", SMALL_RUN_OVERRIDES, "env.id=toy_envs:NoTimeLimit-v0", "eval.step_cap=40", steps=100
    )
    assert evaluate(run, episodes=1)["mean_return"] == 40
    assert read_summary(run)["mean_return"] is None


def test_train_imports_environment_from_working_directory():
    source = (
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', 'toy_envs:ConstantRewardEnv', max_episode_steps=8)"
    )
    Path("my_envs.py").write_text(source)
    run = train("dqn", SMALL_RUN_OVERRIDES, "env.id=my_envs:Mine-v0", steps=16)
    assert read_summary(run)["mean_return"] == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "env.kwargs.fault=observation",
            "environment returned an invalid result.*observation.*not finite",
        ),
        ("env.kwargs.fault=reward", "environment returned an invalid result.*reward inf"),
        ("env.kwargs.fault='huge reward'", "non-finite gradient.*Lower optim.lr"),
    ],
)
def test_non_finite_value_stops_run_and_keeps_checkpoint(arguments, message):
    faulty_env = [
        "env.id=toy_envs:FaultInjection-v0",
        "env.kwargs.at=125",
        "checkpoint.every=20",
        arguments,
    ]
    with pytest.raises(TrainingError, match=message):
        train("dqn", SMALL_RUN_OVERRIDES, faulty_env, steps=500, out="run")
    saved = read_checkpoint("run")
    assert saved["ReplayDataModule"]["progress"]["steps"] == 120
    assert saved["state_dict"]["online.flat"].isfinite().all()
    assert read_summary("run")["status"] == "failed"


def test_overflowed_weights_are_not_saved():
    arguments = ["rule.name=bp", "optim.name=sgd", "optim.lr=1e39", "steps=30", "out=run"]
    assert main(["train", "dqn", *SMALL_RUN_ARGUMENTS, *arguments]) == 1
    assert read_checkpoint("run")["state_dict"]["online.flat"].isfinite().all()


def test_unstable_inference_error_suggests_backtracking():
    unstable = {"solver": "gradient", "rate": 50, "rate_control": "fixed"}
    with pytest.raises(TrainingError, match=r"rule\.rate=50.*backtrack"):
        train("dqn", SMALL_RUN_OVERRIDES, "net.backend=torch", rule=unstable, steps=50)
    assert (
        read_summary(
            train(
                "dqn",
                SMALL_RUN_OVERRIDES,
                "net.backend=torch",
                rule={**unstable, "rate_control": "backtrack"},
                steps=50,
            )
        )["updates"]
        == 21
    )


def test_train_seconds_exclude_compilation(monkeypatch):
    now = time.perf_counter
    delay = [0.0]

    def compile_slowly(function, args, compile_now=dispatch.compile_kernel):
        delay[0] += 3600
        return compile_now(function, args)

    monkeypatch.setattr(time, "perf_counter", lambda: now() + delay[0])
    monkeypatch.setattr(dispatch, "compile_kernel", compile_slowly)
    assert 0 < read_summary(train("dvdqn", SMALL_RUN_OVERRIDES, steps=100))["train_seconds"] < 3600


def test_train_preserves_global_rng_state():
    def sample_global_rngs(action):
        seed_global_rngs(5)
        action()
        return random.random(), np.random.random(), torch.rand(()).item()

    assert sample_global_rngs(
        lambda: train("dqn", SMALL_RUN_OVERRIDES, steps=40)
    ) == sample_global_rngs(lambda: None)


def test_predictive_coding_uses_float32_under_bf16():
    arguments = ["rule.solver=gradient", "net.backend=torch", "eval.every=None", "steps=50"]
    runs = (
        train("ddqn", SMALL_RUN_OVERRIDES, arguments, trainer={"precision": p})
        for p in (32, "bf16-mixed")
    )
    assert_same_run(*runs)


def test_array_reward_is_read_as_scalar():
    table = {"id": "toy_envs:RewardTable-v0", "kwargs": {"rewards": {0: [1.5], 1: [1.5]}}}
    assert read_summary(train("dqn", SMALL_RUN_OVERRIDES, env=table, steps=16))["mean_return"] == 12


def test_diverged_run_logs_all_completed_episodes():
    arguments = ["env.id=toy_envs:FaultInjection-v0", "env.kwargs={fault: huge reward, at: 125}"]
    with pytest.raises(TrainingError, match="diverged"):
        train(
            "dqn",
            SMALL_RUN_OVERRIDES,
            arguments,
            "log.every=1000",
            "eval.every=None",
            steps=500,
            out="run",
        )
    assert read_summary("run")["diverged"]
    assert len(read_csv_rows("run/episodes.csv")) == read_summary("run")["env_steps"] // 8


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "arguments", ["optim.lr=1000", "optim={name: sgd, lr: 1e6, clip_norm: None}"]
)
def test_gaussian_policy_overflow_reports_divergence(arguments):
    with pytest.raises(TrainingError, match="diverged"):
        train("ppo", SMALL_POLICY_OVERRIDES["ppo"], "env.id=Pendulum-v1", arguments, steps=3000)
