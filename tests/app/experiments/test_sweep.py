import math
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from support.helpers import (
    ROOT,
    SMALL_RUN_ARGUMENTS,
    assert_same_run,
    build_environment,
    read_csv_rows,
    read_summary,
    start_cli,
    wait_until,
)

from inferl import sweep, train
from inferl.app.cli import main
from inferl.app.config import yaml_io
from inferl.app.config.loading import load_config
from inferl.app.experiments.sweep_spec import read_sweep_spec

RUN_ARGUMENTS = [*SMALL_RUN_ARGUMENTS, "net.backend=torch", "rule.name=bp"]
MAIN = "from inferl.app.cli import main; sys.exit(main())"


def write_sweep(parameters, method="grid", **extra):
    command = [
        "${env}",
        "${interpreter}",
        "-m",
        "inferl",
        "train",
        "ddqn",
        *RUN_ARGUMENTS,
        "${args}",
    ]
    document = {"method": method, "command": command, "parameters": parameters, **extra}
    Path("sweep.yaml").write_text(yaml_io.dump_yaml(document))
    return Path("sweep.yaml")


def run_sweep_command(*arguments):
    """Run it as the console script does, in a directory with a module named like a subpackage."""
    Path("app.py").write_text("raise SystemExit('the wrong app')")
    command = [sys.executable, "-c", f"import sys; del sys.path[0]; {MAIN}", "sweep", "sweep.yaml"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen(
        [*command, "out=out", "workers=2", *arguments], env=build_environment(), **pipes
    )
    stdout, stderr = process.communicate(timeout=200)
    assert process.returncode == 0, stderr
    return stdout.splitlines()[1:]


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("configs/sweeps/*.yaml")), ids=lambda path: path.stem
)
def test_shipped_sweep_has_valid_trials(path):
    spec = read_sweep_spec(path, 8)
    rates = {
        load_config(spec.source, [spec.fixed_overrides, values]).optim.lr for values in spec.trials
    }
    assert len(rates) > 1


def test_grid_sweep_generates_every_combination():
    nested = {"algo": {"parameters": {"n_step": {"min": 1, "max": 2}}}}
    path = write_sweep({**nested, "seed": {"values": [3, 4]}, "steps": {"value": 9}})
    expected = [{"algo.n_step": n, "seed": seed, "steps": 9} for n in (1, 2) for seed in (3, 4)]
    assert read_sweep_spec(path, None).trials == expected


@pytest.mark.parametrize(
    ("spec", "median"),
    [
        ({"min": 0.0, "max": 4}, 2),
        ({"min": 1, "max": 5}, 3),
        ({"values": [1, 2], "probabilities": [0.1, 0.9]}, 2),
        ({"distribution": "log_uniform_values", "min": 0.1, "max": 10}, 1),
        ({"distribution": "log_uniform", "min": 0, "max": 2}, math.e),
        ({"distribution": "q_uniform", "min": 0, "max": 100, "q": 25}, 50),
        ({"distribution": "normal", "mu": 5}, 5),
        ({"distribution": "log_normal", "mu": 1}, math.e),
    ],
)
def test_random_sweep_follows_distribution_and_is_deterministic(spec, median):
    path = write_sweep({"x": spec}, "random", run_cap=3000)
    trials = read_sweep_spec(path, None).trials
    assert statistics.median(trial["x"] for trial in trials) == pytest.approx(median, rel=0.12)
    assert read_sweep_spec(path, 5).trials == trials[:5]


@pytest.mark.parametrize(
    ("parameters", "method", "message"),
    [
        ({"seed": {"values": [1]}}, "bayes", "run_cap"),
        ({"seed": {"min": 1, "max": 9}}, "random", "run_cap"),
        ({"optim.lr": {"min": 0.1, "max": 0.2}}, "grid", "optim.lr needs values"),
        ({"seed": [1, 2]}, "grid", "seed needs value"),
        ({"seed": {"min": 0, "max": 10**9}}, "grid", "more than 10,000"),
        ({"optim.rl": {"values": [1, 2]}}, "grid", "Did you mean 'optim.lr'"),
    ],
)
def test_invalid_sweep_is_rejected(capsys, parameters, method, message):
    write_sweep(parameters, method)
    assert main(["sweep", "sweep.yaml", "out=out"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize("argument", ["rule.name=pc", "rule={name: pc}"])
def test_sweep_rejects_override_of_swept_key(capsys, argument):
    write_sweep({"rule.name": {"values": ["pc", "bp"]}})
    assert main(["sweep", "sweep.yaml", argument]) == 2
    assert "among the file's parameters" in capsys.readouterr().err


def test_sweep_ranks_trials_reports_failures_and_reuses_runs():
    def make_faulty_env(fault):
        return {"id": "toy_envs:FaultInjection-v0", "kwargs": {"fault": fault, "at": 5}}

    limited = [{"id": "toy_envs:ConstantReward-v0", "max_episode_steps": n} for n in (5, 9, 7)]
    environments = [
        make_faulty_env("crash"),
        *limited,
        make_faulty_env("reward"),
        {"id": "Nope-v0"},
    ]
    write_sweep(
        {"env": {"values": environments}}, metric={"name": "mean_return", "goal": "maximize"}
    )
    ranking = run_sweep_command("steps=60")
    assert [line.split()[1] for line in ranking[:3]] == ["9", "7", "5"]
    for line, cause in zip(ranking[3:], ("status 7", "reward inf", "Nope"), strict=True):
        assert line.startswith("failed") and cause in line

    finished = [
        path for path in Path("out").glob("*/summary.json") if "finished" in path.read_text()
    ]
    modification_times = [path.stat().st_mtime_ns for path in finished]
    results = sweep("sweep.yaml", steps=60, out="out")
    assert results.format_table().splitlines()[1:] == ranking
    assert [result.score for result in results] == [9, 7, 5, None, None, None]
    assert [result.values["env"] for result in results[:3]] == [limited[i] for i in (1, 2, 0)]
    assert [result.error is None for result in results] == [True] * 3 + [False] * 3
    assert read_summary(results[0].directory)["mean_return"] == 9
    assert results[-1].directory is None
    assert (len(finished), [path.stat().st_mtime_ns for path in finished]) == (
        3,
        modification_times,
    )


def fake_trials(monkeypatch, compute_values):
    """Replace training by a function from a config to its `mean_return` values. Return the log."""
    logged_counts = []

    def run_trials(trials, workers, on_poll, trials_per_gpu):
        for trial in trials:
            trial.directory.path.mkdir(exist_ok=True)
            values = compute_values(trial.config)
            for count in range(1, len(values) + 1):
                lines = ["mean_return", *map(str, values[:count]), ""]
                trial.directory.metrics_path.write_text("\n".join(lines))
                if is_stopped := trial in on_poll([trial]):
                    break
            else:
                trial.directory.summary_path.write_text('{"status": "finished"}')
            logged_counts.append(count)
            yield trial, "ended with status 143" if is_stopped else None

    monkeypatch.setattr("inferl.app.experiments.local_executor.run_trials", run_trials)
    return logged_counts


def test_bayesian_sweep_approaches_optimum_and_continues(monkeypatch):
    def compute_values(config):
        return [abs(math.log10(config.optim.lr) + 5) + (config.optim.name != "sgd")]

    logged_counts = fake_trials(monkeypatch, compute_values)
    rates = {"distribution": "log_uniform_values", "min": 1e-6, "max": 1.0}
    parameters = {"optim.lr": rates, "optim.name": {"values": ["adam", "sgd", "rmsprop"]}}
    write_sweep(parameters, "bayes", metric={"name": "mean_return"})
    first = sweep("sweep.yaml", count=16, workers=2, out="out")
    results = sweep("sweep.yaml", count=40, workers=2, out="out")
    assert len(logged_counts) == len(results) == 40
    assert all(result in results for result in first)
    # A random trial scores below 0.5 with probability 1 / 18, so 10 of 40 has p < 0.0001.
    assert sum(result.score < 0.5 for result in results) >= 10


@pytest.mark.parametrize("brackets", [{"min_iter": 2}, {"max_iter": 8, "s": 2}])
def test_early_terminate_stops_trials_below_best_half(brackets, monkeypatch):
    curves = [[5] * 8, [1] * 8, [6] * 3 + [9] * 5, [1, 7] + [0] * 6]
    logged_counts = fake_trials(monkeypatch, lambda config: curves[config.seed])
    early_terminate = {"type": "hyperband", "eta": 2, **brackets}
    write_sweep({"seed": {"min": 0, "max": 3}}, early_terminate=early_terminate)
    for _ in range(2):
        results = sweep("sweep.yaml", out="out")
        assert logged_counts == [8, 2, 8, 4]
        assert [result.score for result in results] == [9, 5, None, None]
    assert "stopped  seed=3: early_terminate stopped it after 4 values" in str(results)


def test_sweep_resumes_interrupted_trials():
    checkpoint_path = train("ddqn", RUN_ARGUMENTS, seed=1, steps=10) / "checkpoints/last.ckpt"
    values = {"seed": 1, "steps": 2500, "ckpt_path": str(checkpoint_path)}
    write_sweep({key: {"value": value} for key, value in values.items()})
    process = start_cli("sweep", "sweep.yaml", "out=out")
    wait_until(lambda: any(map(read_csv_rows, Path("out").glob("*/metrics.csv"))), process)
    process.terminate()
    assert process.wait(timeout=60) == 128 + signal.SIGTERM
    (run,) = Path("out").glob("trial-*/")
    assert read_summary(run)["status"] == "stopped"
    sweep("sweep.yaml", out="out")
    assert_same_run(run, train("ddqn", RUN_ARGUMENTS, seed=1, steps=2500))
