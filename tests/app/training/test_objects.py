import json
import pickle
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from support.helpers import (
    SMALL_RUN_OVERRIDES,
    assert_same_run,
    build_environment,
    read_checkpoint,
    read_csv_rows,
    read_summary,
)
from torch import nn
from toy_envs import ConstantRewardEnv

from inferl import (
    BadInputError,
    build_experiment,
    compare,
    evaluate,
    load_agent,
    report,
    resume,
    train,
)
from inferl.app.config.loading import load_config
from inferl.app.experiments.trial import TrialSpec
from inferl.app.training.object_bundle import ObjectBundle
from inferl.app.training.objects import replace_objects
from inferl.modules.backend.portable import portable
from inferl.modules.dqn import DQN
from inferl.object_registry import DECORATOR_CALLS, register_object

OVERRIDES = {**SMALL_RUN_OVERRIDES, "net.backend": "torch", "rule.name": "bp", "steps": 40}

SCRIPT = """
from __future__ import annotations
import json, sys
from dataclasses import dataclass
import gymnasium as gym
from torch import nn
from toy_envs import ConstantRewardEnv
import inferl
from inferl.modules.dqn import DQN
from inferl.modules.settings import QSettings

@dataclass
class CustomSettings(QSettings):
    bonus: float = 1.0

class CustomDQN(DQN):
    settings: CustomSettings

class RewardEnv(ConstantRewardEnv):
    def __init__(self, reward):
        self.reward = reward

    def step(self, action):
        return super().reset()[0], self.reward, True, False, {}

with open("executions.txt", "a") as file:
    file.write("x")
overrides = json.loads(sys.argv[1])
overrides["net.layers"] = lambda shape, count: nn.Sequential(nn.Linear(shape[0], count))
overrides["algo.name"] = CustomDQN
factories = lambda: RewardEnv(2.0), lambda: RewardEnv(3.0)
inferl.compare("dqn", overrides, env=factories, seeds=1, out="study")
inferl.train("dqn", overrides, "trainer.devices=2", env=factories[0], out="run")
"""


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    """The registered objects. Clearing them simulates a new process."""
    objects = {}
    monkeypatch.setattr("inferl.object_registry._objects_by_name", objects)
    return objects


def make_factory(reward):
    return lambda: gym.wrappers.TransformReward(ConstantRewardEnv(ends=True), lambda _: reward)


def make_builder():
    return lambda shape, count: nn.Sequential(nn.Linear(shape[0], 4), nn.Linear(4, count))


def define_in_notebook(monkeypatch, source, name):
    namespace = {"__name__": "__main__", "ConstantRewardEnv": ConstantRewardEnv}
    exec(source, namespace)
    monkeypatch.setattr(sys.modules["__main__"], name, namespace[name], raising=False)
    return namespace[name]


def get_trial_path(factory):
    config = load_config("dqn", replace_objects([{"env": factory}]))
    return TrialSpec.from_config(Path(), config).directory.path


def test_object_name_depends_on_content_only():
    def make_callables():
        lock = threading.Lock()
        return [
            lambda: 1,
            lambda: 2,
            lambda: lock,
            *(make_factory(value) for value in (1, 1.0, "1", {1}, np.ones(2), np.zeros(2))),
            *(make_factory(value) for value in (torch.ones(2), torch.zeros(2), Path("a"))),
            *(partial(ConstantRewardEnv, ends=value) for value in (False, True)),
        ]

    first, second = ([register_object(value) for value in make_callables()] for _ in range(2))
    assert len(set(first)) == len(first)
    assert [index for index, name in enumerate(first) if name != second[index]] == [2]


def test_importable_factory_opens_without_object(registry):
    Path("factory_module.py").write_text(
        "from toy_envs import ConstantRewardEnv\nclass Env(ConstantRewardEnv): pass"
    )
    run = train("dqn", OVERRIDES, "env.id=factory_module:Env", "env.kwargs.ends=true")
    factory = sys.modules["factory_module"].Env
    assert replace_objects([{"env": factory}]) == [{"env.id": "factory_module:Env"}]
    assert not registry and evaluate(run, episodes=1)["returns"] == [1]


def test_factory_class_is_distinct_from_registered_id_of_same_name(monkeypatch):
    spec = replace(gym.spec("ConstantReward-v0"), id="ConstantRewardEnv-v0")
    monkeypatch.setitem(gym.registry, spec.id, spec)
    registered = train("dqn", OVERRIDES, "env.id=toy_envs:ConstantRewardEnv")
    unregistered = train("dqn", OVERRIDES, "eval.every=None", env=ConstantRewardEnv)
    assert [read_summary(run)["episodes"] for run in (registered, unregistered)] == [5, 0]


def test_local_objects_must_be_passed_again_in_new_process(registry):
    class LocalDQN(DQN):
        pass

    def make_objects():
        return {"env.id": make_factory(2), "net.layers": make_builder(), "algo.name": LocalDQN}

    run = train("dqn", OVERRIDES, make_objects(), out="runs/resumed")
    assert "make_factory.<locals>.<lambda>#" in read_checkpoint(run)["config"]["env"]["id"]
    assert evaluate(run, episodes=1)["returns"] == [2]
    registry.clear()
    assert report("runs").exists()
    with pytest.raises(BadInputError, match=r"algo\.name: .*objects=\[object\]"):
        load_agent(run)
    assert type(load_agent(run, objects=[LocalDQN, make_builder()]).module) is LocalDQN
    with pytest.raises(BadInputError, match=r"env\.id: .*objects=\[object\]"):
        evaluate(run, objects=[make_factory(3)])
    with pytest.raises(BadInputError, match=r"env\.id is .* but the checkpoint has"):
        resume(run, env=make_factory(3))
    assert evaluate(run, episodes=1, objects=[make_factory(2)])["returns"] == [2]
    registry.clear()
    resume(run, make_objects(), steps=100)
    expected = train("dqn", OVERRIDES, make_objects(), steps=100)
    assert torch.equal(*(read_checkpoint(r)["state_dict"]["online.flat"] for r in (run, expected)))


def test_edited_object_is_accepted_only_explicitly(registry):
    run = train("dqn", OVERRIDES, env=make_factory(2))
    registry.clear()
    assert evaluate(run, episodes=1, objects={"env.id": make_factory(3)})["returns"] == [3]
    resume(run, env=make_factory(4), allow_code_changes=True, steps=41)
    assert float(read_csv_rows(run / "episodes.csv")[-1]["return"]) == 4


def test_redefined_notebook_function_is_distinct(monkeypatch, registry):
    template = "def make_env(): return ConstantRewardEnv(ends={})"
    paths = set()
    for ends in (True, False):
        paths.add(
            get_trial_path(define_in_notebook(monkeypatch, template.format(ends), "make_env"))
        )
    assert len(registry) == 2 and "__main__:make_env" in registry
    assert len(paths) == 2
    registry.clear()
    assert get_trial_path(sys.modules["__main__"].make_env) not in paths


def test_trial_directory_changes_with_module_that_factory_imports():
    def make_env():
        import imported_by_factory

        return imported_by_factory.Env()

    paths = set()
    for source in ("Env = 1", "Env = 2"):
        Path("imported_by_factory.py").write_text(source)
        paths.add(get_trial_path(make_env))
    assert len(paths) == 2


def test_factory_is_isolated_during_evaluation():
    calls = []

    def make_env():
        calls.append(None)
        return gym.make("CartPole-v1")

    run = train("dqn", OVERRIDES, "eval.every=10", env=make_env)
    assert len(calls) == 1
    assert_same_run(run, train("dqn", OVERRIDES, "eval.every=10", "env.id=CartPole-v1"))


def test_build_experiment_accepts_objects():
    module, _ = build_experiment("ddqn", {"algo": {"name": DQN}}, env=make_factory(1))
    assert type(module) is DQN and module.settings.name == "dqn"


def test_env_instance_is_rejected():
    with pytest.raises(BadInputError, match="Pass a factory"):
        train("dqn", env=ConstantRewardEnv())


def test_compare_rejects_unpicklable_factory_before_writing():
    lock = threading.Lock()
    with pytest.raises(BadInputError, match="Cannot send"):
        compare("dqn", OVERRIDES, env=lambda: lock and ConstantRewardEnv(), out="out")
    assert not Path("out").exists()


def test_bundle_repeats_portable_decorator_on_unpickled_copy():
    @portable
    def compute_targets(rewards):
        return rewards

    class LocalDQN(DQN):
        def targets(self, batch, progress):
            return self.backend.call(compute_targets, batch.reward)

    config = load_config("dqn", replace_objects([{"algo.name": LocalDQN}]))
    pickle.loads(pickle.dumps(ObjectBundle.from_config(config))).install()
    copies = [function for _, function in DECORATOR_CALLS if function.__name__ == "compute_targets"]
    assert len(set(copies)) == 2


def test_script_objects_reach_trials_and_ranks_without_main_guard():
    Path("script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", json.dumps(OVERRIDES)]
    process = subprocess.run(command, env=build_environment(), capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert Path("executions.txt").read_text() == "x"
    assert [row["mean_return"] for row in read_csv_rows("study/results.csv")] == ["2.0", "3.0"]
    assert read_summary("run")["mean_return"] == 2
