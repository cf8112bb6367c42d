import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from support.configs import assert_cli_rejects
from support.helpers import (
    ROOT,
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_OVERRIDES,
    read_checkpoint,
    read_summary,
)
from torch import nn

from inferl import BadInputError, build_experiment, load_agent, resume, train
from inferl.app.config.loading import load_config
from inferl.app.experiments.trial import TrialSpec, run_trial

DATA_DIRECTORY = ROOT / "tests/data"
COMMON = {"net.backend": "torch", "diagnostics.every": None, "eval.every": None}
DQN = SMALL_RUN_OVERRIDES | COMMON
PPO = SMALL_POLICY_OVERRIDES["ppo"] | COMMON


def build_network(shape, output_count):
    return nn.Sequential(nn.Linear(shape[0], 4), nn.ReLU(), nn.Linear(4, output_count))


def build_renamed_network(shape, output_count):
    return build_network(shape, output_count)


def build_tanh_network(shape, output_count):
    return nn.Sequential(nn.Linear(shape[0], 4), nn.Tanh(), nn.Linear(4, output_count))


def assert_same_weights(first, second):
    states = (read_checkpoint(run)["state_dict"] for run in (first, second))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def assert_same_agent(first, second):
    agents = [load_agent(run) for run in (first, second)]
    space = agents[0].spaces.encode.space
    space.seed(0)
    observations = [space.sample() for _ in range(5)]
    np.testing.assert_allclose(*(agent.act(observations) for agent in agents), atol=1e-5)
    if agents[0].module.has_value_function:
        np.testing.assert_allclose(*(agent.values(observations) for agent in agents), atol=1e-5)


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("dvdqn", [DQN, "algo.members=2", "algo.random_prior=1"]),
        ("ppo", [PPO, "env.id=Pendulum-v1"]),
    ],
)
def test_new_run_starts_from_every_network_and_normalizer(preset, overrides):
    source = train(preset, overrides, steps=55)
    run = train(
        preset, overrides, "rule.name=bp", "optim.name=sgd", init_from=source, steps=1, seed=1
    )
    assert_same_weights(source, run)
    assert_same_agent(source, run)
    assert (read_summary(run)["env_steps"], read_summary(run)["updates"]) == (1, 0)


@pytest.mark.parametrize(
    "source", sorted(DATA_DIRECTORY.glob("format-*/*")), ids=lambda path: "/".join(path.parts[-2:])
)
def test_every_released_format_initializes_run(source):
    # The oldest config.yaml files lack keys under `env` that their checkpoints are migrated to.
    expected = load_agent(source)
    overrides = {"env.channels": expected.config.env.channels}
    module, datamodule = build_experiment(source / "config.yaml", overrides, init_from=source)
    torch.testing.assert_close(module.state_dict(), expected.module.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(datamodule.normalizer.state_dict(), expected.normalizer.state_dict())
    np.testing.assert_equal(datamodule.spaces.action_scaling, expected.spaces.action_scaling)
    np.testing.assert_equal(datamodule.spaces.encode.scaling, expected.spaces.encode.scaling)


def test_run_resumes_exactly_after_source_is_deleted():
    source = train("ppo", PPO, "env.id=Pendulum-v1", "env.rescale=true", steps=50)
    overrides = [PPO, "env.id=Pendulum-v1", "env.kwargs.g=5", {"init_from": source}]
    expected = train("ppo", overrides, steps=50)
    run = train("ppo", overrides, steps=10)
    assert_same_agent(source, run)  # with the source's scaling
    shutil.rmtree(source)
    assert_same_weights(resume(run, steps=50), expected)


def test_either_run_may_lack_critic():
    reinforce = [SMALL_POLICY_OVERRIDES["reinforce"], COMMON]
    source = train("reinforce", reinforce, steps=1, seed=5)
    with_critic = train("ppo", PPO, init_from=source, steps=1, seed=1)
    assert_same_weights(
        source, train("reinforce", reinforce, init_from=with_critic, steps=1, seed=2)
    )


def test_custom_network_is_matched_by_signature():
    source = train("dqn", DQN, f"net.layers={__name__}:build_network", steps=1, seed=1)
    renamed = f"net.layers={__name__}:build_renamed_network"
    assert_same_weights(source, train("dqn", DQN, renamed, init_from=source, steps=1))
    with pytest.raises(BadInputError, match=r"^init_from: .* Tanh .* ReLU"):
        train("dqn", DQN, f"net.layers={__name__}:build_tanh_network", init_from=source)


def test_incompatible_source_is_rejected_before_writing(capsys):
    train("ddqn", "net.backend=torch", "log.progress=false", steps=1, out="source")
    Path("corrupt.ckpt").write_bytes(b"corrupt")
    Path("sweep.yaml").write_text(SWEEP)
    capsys.readouterr()
    for arguments, message in [
        (
            "train ddqn net.hidden=[8] net.activation=tanh",
            "net.hidden=[128,128] net.activation=relu",
        ),
        ("train ddqn net.layer_norm=true", "set net.layer_norm=False."),
        (f"train ddqn net.layers={__name__}:build_network", "set net.layers=None."),
        ("train ddqn env.id=MountainCar-v0", "the observation space is Box("),
        ("train dvdqn", "algo.name=dvdqn needs a posterior"),
        ("train ppo", "has a Q-network (algo.name=ddqn), and algo.name=ppo needs a policy"),
        ("train ddqn init_from=missing", "init_from: missing is not a run directory"),
        ("train ddqn init_from=corrupt.ckpt", "init_from: corrupt.ckpt is corrupt"),
        ("compare ddqn net.activation=relu,tanh", "set net.activation=relu."),
        ("sweep sweep.yaml net.activation=tanh", "set net.activation=relu."),
    ]:
        command, source, *overrides = arguments.split()
        assert_cli_rejects(capsys, [command, source, "init_from=source", *overrides], message)


SWEEP = """
command: [inferl, train, ddqn]
method: grid
metric: {name: env_steps}
parameters:
  optim.lr: {values: [0.1]}
"""


def test_trial_starts_from_source_and_detects_its_changes():
    source = train("ddqn", DQN, steps=1, seed=5)
    config = load_config("ddqn", [DQN, {"init_from": source, "steps": 1}])
    trial = TrialSpec.from_config(Path("study"), config)
    run_trial(trial)
    assert_same_weights(source, trial.directory.path)
    assert not trial.has_changed_sources()

    resume(source, steps=35)
    assert trial.has_changed_sources()
    assert TrialSpec.from_config(Path("study"), config).directory.path != trial.directory.path
    shutil.rmtree(source)
    assert trial.has_changed_sources()
    run_trial(trial)  # resumes


def test_own_trainer_matches_train():
    source = train("ddqn", DQN, steps=1, seed=5)
    module, datamodule = build_experiment("ddqn", DQN, init_from=source, steps=35)
    Trainer(max_epochs=-1, logger=False, enable_checkpointing=False).fit(module, datamodule)
    expected = read_checkpoint(train("ddqn", DQN, init_from=source, steps=35))["state_dict"]
    torch.testing.assert_close(module.state_dict(), expected, rtol=0, atol=0)
