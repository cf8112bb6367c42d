import random
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from support.helpers import ROOT

from inferl import BadInputError, compare, sweep
from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config import yaml_io
from inferl.app.config.loading import load_config
from inferl.app.config.variants import ConfigVariants
from inferl.app.experiments.planner import TrialPlanner
from inferl.app.experiments.tuning import propose_extension
from inferl.app.training.probing import probe_action_masks


def locate_run(source, *overrides, varied_keys=()):
    planner = TrialPlanner(varied_keys)
    trial = planner.make_trial(Path("study"), load_config(source, overrides))
    return planner.locate_runs([trial])[0].directory.path


@pytest.mark.parametrize(
    ("overrides", "is_same"),
    [
        (["threads=2", "net.backend=torch", "log.every=7", "eval.every=None"], True),
        (["trainer.accelerator=gpu", "trainer.devices=[3]", "rule.tolerance=0.5"], True),
        (["trainer.devices=2"], False),
        (["trainer.precision=64"], False),
        (["rule.sweeps=3"], False),
        ([{"callbacks": [{"class_path": "pytorch_lightning.callbacks:Timer"}]}], False),
    ],
)
def test_identity_depends_only_on_learning(overrides, is_same):
    assert (locate_run("dqn", *overrides) == locate_run("dqn")) == is_same


def test_varied_runtime_key_separates_trials():
    assert len({locate_run("dqn", f"threads={n}", varied_keys=["threads"]) for n in (1, 2)}) == 2


@pytest.mark.parametrize("name", ["format-3/vdqn", "format-4/ddqn", "format-4/ppo"])
def test_planner_finds_run_that_earlier_release_named(name):
    run = shutil.copytree(ROOT / "tests/data" / name, Path("study/trial-0123456789"))
    assert locate_run(run / "config.yaml", "threads=2") == run
    assert locate_run(run / "config.yaml", "optim.lr=0.123") != run
    assert locate_run(run / "config.yaml", "env.frame_stack=2") != run  # a newer key


def test_planner_does_not_reuse_run_that_ignored_masks(monkeypatch):
    run = shutil.copytree(ROOT / "tests/data/format-4/ddqn", Path("study/trial-0123456789"))
    assert probe_action_masks(load_config("dqn", ["env.id=Taxi-v4"]))
    monkeypatch.setattr("inferl.app.experiments.planner.probe_action_masks", lambda _: True)
    assert locate_run(run / "config.yaml") != run
    assert locate_run(run / "config.yaml", "env.action_masks=false") == run


def test_trial_uses_new_directory_after_budget_change():
    config = load_config("dqn", ["steps=1500"])
    first = RunDirectory(locate_run("dqn", "steps=1500"))
    first.path.mkdir(parents=True)
    first.write_config(config)
    assert locate_run("dqn", "steps=1500") == first.path
    first.config_path.write_text(yaml_io.dump_yaml({**asdict(config), "steps": 3000}))
    second = RunDirectory(f"{first.path}-2")
    assert locate_run("dqn", "steps=1500") == second.path
    second.path.mkdir()
    second.write_config(config)
    assert locate_run("dqn", "steps=1500") == second.path


@pytest.mark.parametrize("overrides", [[], ["algo.target_every=${algo.n_step}"]])
def test_config_variant_equals_loaded_config(overrides):
    choices = {
        "optim.lr": [1, 0.01, "1e-4"],
        "algo.n_step": [1, 3.0],
        "algo.epsilon.end": [0, 0.5],
        "rule.name": ["pc", "bp"],
        "seed": [1, 2],
    }
    variants = ConfigVariants("ddqn/cartpole", overrides)
    rng = random.Random(0)
    for _ in range(15):
        values = {key: rng.choice(items) for key, items in choices.items()}
        actual = variants.load_variant(values)
        assert repr(actual) == repr(load_config("ddqn/cartpole", [overrides, values]))
    with pytest.raises(BadInputError, match=r"algo\.n_step must be"):
        variants.load_variant(values | {"algo.n_step": 0})


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({1e-3: 1, 3e-3: 2}, 9e-3),
        ({1e-3: 2, 1e-4: 3, 1e-2: 1}, 1e-5),
        ({1e-3: 1, 1e-6: 0}, 1e-2),
        ({1e-3: 1, 3e-3: 2, 1e-2: None}, None),
        ({1e-3: 0, 1e-2: 0}, None),
        ({0.1: None, 1.0: None}, 0.01),
        ({1e-3: 1}, None),
    ],
)
def test_grid_is_extended_only_beyond_best_edge(scores, expected):
    rows = [
        {"values": {"optim.lr": rate}, "score": score, "failed": int(score is None)}
        for rate, score in scores.items()
    ]
    assert propose_extension(rows) == (expected and {"optim.lr": expected})


def test_dry_run_lists_trials_and_writes_nothing():
    plan = compare("dqn", "rule.name=pc,bp", "lr_grid.bp=1e-3,1e-2", "dry_run=true", seeds=3)
    assert [trial.seed for trial in plan.trials] == [10_000, 10_001] * 2 + [0, 1, 2] * 2
    assert [trial.directory is None for trial in plan.trials] == [False] * 7 + [True] * 3
    assert "10 trials, of which 10 are left to run" in str(plan)
    assert 50 < plan.core_seconds < 5000  # a million steps

    path = ROOT / "configs/sweeps/ddqn-cartpole-bayes.yaml"
    assert len(sweep(path, count=4, dry_run=True).trials) == 4
    assert not list(Path().iterdir())
