"""Small algorithm modules and batches, for tests that call `learn` without a Trainer."""

from unittest.mock import Mock

import numpy as np

from inferl.app.config.loading import load_config
from inferl.app.training.builders import build_module
from inferl.app.training.probing import probe_spaces
from inferl.datamodules.interface import (
    Episodes,
    ExplorationContext,
    NetworkSpec,
    TrainingCounters,
    Transitions,
)
from inferl.modules.rules.registry import make_rule_settings
from inferl.modules.settings import NetSettings, OptimSettings, VariationalSettings
from inferl.modules.vdqn import VDQN

FAST_POLICY_OVERRIDES = {
    "net.hidden": [16, 16],
    "eval.every": None,
    "diagnostics.every": None,
    "log.progress": False,
    "optim.lr": 0.01,
}


def mock_learners(module):
    module.learners = {name: Mock() for name in module.optimizer_settings}


def get_last_loss(module, learner_name="online"):
    """Return the loss of the last update of a learner that `mock_learners` replaced."""
    _, loss, *_ = module.learners[learner_name].update.call_args.args
    return loss


def make_policy_module(preset, *overrides):
    """Build a module on the torch back end, with mock learners and no nudge."""
    config = load_config(preset, ["net.backend=torch", "algo.nudge=None", *overrides])
    module = build_module(config, probe_spaces(config))
    module.setup_backend()
    mock_learners(module)
    return module


def make_variational_module(
    hidden_sizes=(5,),
    *,
    backend_name="torch",
    rule=None,
    optim=None,
    algorithm_class=VDQN,
    action_count=2,
    **settings,
):
    """Build a float64 module with 3 inputs. By default it uses backprop and has lr=0."""
    module = algorithm_class(
        VariationalSettings(**{"target_draw": "row", **settings}),
        NetSettings(
            hidden=list(hidden_sizes), activation="tanh", init="wide", backend=backend_name
        ),
        rule or make_rule_settings(name="bp"),
        optim or OptimSettings(lr=0),
        NetworkSpec(3, action_count),
        seed=0,
    ).double()
    module.setup_backend()
    module.make_learners(module.configure_optimizers(), distributed=False)
    return module


def make_random_transitions(row_count, discount=0.0, action_count=2):
    """Sample a batch for `make_variational_module`."""
    rng = np.random.default_rng(0)
    observation, next_observation = rng.normal(size=(2, row_count, 3))
    reward = rng.normal(size=row_count)
    action = rng.integers(action_count, size=row_count)
    discounts = np.full(row_count, discount)
    return Transitions(
        observation, action, reward, discounts, next_observation, np.arange(row_count)
    )


def make_two_episodes():
    """Return episodes of 2 and 3 steps, with returns 1 and 3."""
    action = np.array([0, 0, 1, 0, 1])
    return_to_go = np.array([1.0, 5, 3, 2, 1])
    time = np.array([0, 1, 0, 1, 2])
    return Episodes(np.zeros((5, 4)), action, return_to_go, time, slice(None))


def make_exploration_context(observations, episode_seeds=()):
    rng = np.random.default_rng(0)
    return ExplorationContext(observations, list(episode_seeds), rng, TrainingCounters())
