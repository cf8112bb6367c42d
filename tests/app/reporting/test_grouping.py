import json
import shutil
from pathlib import Path

import pytest

from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config import yaml_io
from inferl.app.reporting.grouping import collect_runs


def write_run(path, score, settings):
    directory = RunDirectory(path)
    directory.path.mkdir(parents=True)
    directory.config_path.write_text(yaml_io.dump_yaml({"steps": 1500, **settings}))
    directory.episodes_path.write_text(f"step,episode,return,length\n10,1,{score},10\n")
    directory.summary_path.write_text(json.dumps({"status": "finished"}))


def write_manifest(runs, **fields):
    arm = {"name": "dqn", "task": None, "published": {}, "tuning": [], "runs": runs, **fields}
    study = {"title": "", "keys": [], "notes": [], "measures": [], "curves": [], "arms": [arm]}
    Path("study/study.json").write_text(json.dumps(study))


def collect_scores():
    arms = collect_runs(Path("study")).arms
    return {arm.name: [run.episodes["return"].item() for run in arm.completed_runs] for arm in arms}


@pytest.mark.parametrize("change", [{"steps": 3000}, {"optim.lr": 0.5}])
def test_report_separates_trial_resumed_with_other_settings(change):
    for seed in range(3):
        write_run(f"study/{seed}", seed, {"seed": seed, **(change if seed == 0 else {})})
    write_manifest(["0", "1", "2", "not-started"])
    ((key, value),) = change.items()
    assert collect_scores() == {"dqn": [1, 2], f"dqn {key}={value}": [0]}


def test_report_labels_arm_whose_trials_were_all_resumed():
    write_run("study/0", 5, {"steps": 3000})
    write_manifest(["0"], budget={"steps": 1500, "episodes": None, "updates": None})
    assert collect_scores() == {"dqn steps=3000": [5]}


def test_report_counts_distinct_results_and_ignores_copies():
    write_run("study/a", 1, {"env.kwargs": {"x": 1, "y": 2}})
    write_run("study/b", 2, {"env.kwargs": {"y": 2, "x": 1}})
    shutil.copytree("study/a", "study/copy")
    write_run("elsewhere", 3, {"seed": 1, "env.kwargs": {"x": 1, "y": 2}})
    Path("study/link").symlink_to(Path("elsewhere").resolve())
    Path("study/loop").symlink_to(Path("study").resolve())
    assert list(collect_scores().values()) == [[1, 2, 3]]
    (note,) = collect_runs(Path("study")).notes
    assert "seed 0 has 2 runs with different results (a, b)" in note


def test_report_redacts_credential_in_arm_name():
    write_run("study/0", 5, {"env.kwargs.token": "s3cr3t"})
    write_manifest(["0"], name="env.kwargs.token=s3cr3t")
    assert collect_scores() == {"env.kwargs.token=<redacted 1>": [5]}
