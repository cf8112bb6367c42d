"""Helpers that run a DataModule and return the experience that it collected."""

from typing import NamedTuple

from inferl import resume, train
from inferl.datamodules.base import ExperienceDataModule
from inferl.datamodules.envs.factory import make_env
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.settings import EnvSettings
from support.helpers import SMALL_POLICY_OVERRIDES, read_checkpoint

STEP_COUNTER_ID = "toy_envs:StepCounter-v0"


class StubActorCritic:
    """Always selects `action`. For StepCounterEnv, V = 10 * time and log π = -time."""

    storage_device = None

    def __init__(self, action):
        self.action = action

    def explore(self, context):
        return [self.action] * len(context.observations)

    def predict_values(self, observations):
        return 10 * observations[:, 1]

    def compute_log_probs(self, observations, action):
        return -observations[:, 1]


class CollectedExperience(NamedTuple):
    datamodule: ExperienceDataModule
    batches: list
    batch_steps: list[int]  # the environment step count at each batch
    episodes: list


def collect_experience(datamodule_class, settings, budget, *, num_envs=1, env=None, action=0):
    """Run until `budget` is exhausted, on `env` or on `num_envs` copies of StepCounterEnv."""
    env = env or EnvSettings(STEP_COUNTER_ID, num_envs=num_envs)
    spaces = SpaceCodec.from_env(make_env(env), env)
    datamodule = datamodule_class(settings, env=env, spaces=spaces, seed=0, budget=budget)
    datamodule.setup("fit")
    result = CollectedExperience(datamodule, [], [], [])
    while not datamodule.is_finished:
        for batch, counters in datamodule.generate_batches(StubActorCritic(action)):
            result.batches.append(batch)
            result.batch_steps.append(counters.steps)
        result.episodes.extend(datamodule.new_episodes)
    datamodule.teardown("fit")
    return result


def resume_nondeterministic_run(preset, datamodule_class):
    """Return the buffer state at step 30 of a run whose episode restarts on resume at step 20."""
    overrides = {"env.id": "toy_envs:Nondeterministic-v0", "net.backend": "torch"}
    run = resume(train(preset, SMALL_POLICY_OVERRIDES[preset], overrides, steps=20), steps=30)
    return read_checkpoint(run)[datamodule_class.__name__]["ranks"][0]["buffer"]
