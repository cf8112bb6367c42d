"""Measures the CPU time and the peak memory of `inferl report` on studies of 1,000 runs.

python benchmarks/report_scale.py [TASKSxARMSxSEEDS ...]

The runs have a real run's files and columns, with simulated values: 2,000 episodes and 100 rows of
metrics each. The reports stay under runs/benchmarks/.
"""

import json
import os
import shutil
import sys
from dataclasses import asdict
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import OUTPUT_DIRECTORY, build_trial, print_table, train_trials

from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config import yaml_io
from inferl.app.config.loading import load_config

DESIGNS = ["1x2x500", "1x200x5", "5x4x50", "50x2x10"]
STEP_COUNT = 100_000
EPISODE_COUNT = 2000
LEARNING_RATES = [1e-4, 3e-4, 1e-3, 3e-3]


def train_template() -> RunDirectory:
    trial = build_trial("ddqn net.backend=torch steps=1100 eval.every=1100", 0)
    if not trial.read_final_summary():
        train_trials([trial])
    return trial.directory


def write_run(path: Path, template: RunDirectory, level: float, rng: np.random.Generator) -> None:
    """Write all but config.yaml. Returns approach `level`."""
    directory = RunDirectory(path)
    path.mkdir(parents=True)
    steps = np.linspace(0, STEP_COUNT, EPISODE_COUNT + 1, dtype=int)[1:]
    curve = level * rng.lognormal(0, 0.15) * np.tanh(3 * steps / STEP_COUNT)
    returns = curve * rng.lognormal(0, 0.3, EPISODE_COUNT)
    episodes = {"step": steps, "episode": np.arange(EPISODE_COUNT) + 1, "return": returns}
    pd.DataFrame({**episodes, "length": 50}).to_csv(directory.episodes_path, index=False)
    values = pd.read_csv(template.metrics_path).max()
    metrics = pd.DataFrame(rng.lognormal(0, 0.1, (100, len(values))) * values.to_numpy())
    metrics = metrics.set_axis(values.index, axis=1)
    metrics = metrics.assign(step=steps[19::20], eval_return=1.1 * returns[19::20])
    metrics.to_csv(directory.metrics_path, index=False)
    seconds = rng.uniform(14, 16)
    timing = metrics[["step"]].assign(seconds=metrics["step"] * seconds / STEP_COUNT)
    timing.to_csv(directory.timing_path, index=False)
    totals = {"env_steps": STEP_COUNT, "train_seconds": seconds, "mean_return": returns.mean()}
    directory.summary_path.write_text(
        json.dumps(json.loads(template.summary_path.read_text()) | totals)
    )


def simulate_tuning(level: float, rng: np.random.Generator) -> list[dict]:
    scores = level * rng.normal([[0.3], [0.6], [0.75], [0.65]], 0.08, (len(LEARNING_RATES), 2))
    return [
        {
            "values": {"optim.lr": rate},
            "seeds": [10_000, 10_001],
            "failed": 0,
            "score": row.mean(),
            "scores": row.tolist(),
            "chosen": bool(index == scores.mean(1).argmax()),
            "is_extension": rate == LEARNING_RATES[-1],
        }
        for index, (rate, row) in enumerate(zip(LEARNING_RATES, scores, strict=True))
    ]


def write_study(root: Path, design: str, template: RunDirectory) -> None:
    task_count, arm_count, seed_count = map(int, design.split("x"))
    shutil.rmtree(root, ignore_errors=True)
    rng = np.random.default_rng(0)
    arms = []
    for task, arm in product(range(task_count), range(arm_count)):
        level = 100 * (1 + task) * (1 + 0.4 * arm / arm_count)
        tuning = simulate_tuning(level, rng)
        overrides = [f"env.id=Task{task}-v0"] * (task_count > 1)
        overrides += [f"rule.name={('bp', 'pc')[arm % 2]}", f"algo.batch_size={32 + arm // 2}"]
        (chosen,) = (row["values"] for row in tuning if row["chosen"])
        config_text = yaml_io.dump_yaml(asdict(load_config("ddqn", [overrides, chosen])))
        names = [f"{task}-{arm}-seed{seed}" for seed in range(seed_count)]
        for seed, name in enumerate(names):
            write_run(root / name, template, level, rng)
            config_path = RunDirectory(root / name).config_path
            config_path.write_text(config_text.replace("seed: 0", f"seed: {seed}", 1))
        labels = {"name": " ".join(overrides), "task": None, "published": {}}
        arms.append({**labels, "tuning": tuning, "runs": names})
    study = {"title": design, "keys": [], "notes": [], "measures": [], "curves": [], "arms": arms}
    (root / "study.json").write_text(json.dumps(study))


def measure_report(design: str, template: RunDirectory) -> list[str]:
    root = OUTPUT_DIRECTORY / f"report-{design}"
    write_study(root, design, template)
    command = [sys.executable, "-m", "inferl", "report", str(root)]
    silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    process_id = os.posix_spawn(sys.executable, command, os.environ, file_actions=silence)
    _, status, usage = os.wait4(process_id, 0)
    if status:
        raise SystemExit(f"The report on {root} failed.")
    return [design, f"{usage.ru_utime + usage.ru_stime:.0f}", f"{usage.ru_maxrss / 1e6:.2f}"]


def main(*designs: str) -> None:
    template = train_template()
    rows = (measure_report(design, template) for design in designs or DESIGNS)
    print_table(["Tasks × arms × seeds", "CPU seconds", "Peak GB"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
