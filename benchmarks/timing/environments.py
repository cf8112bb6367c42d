"""Times wrappers, frame stacks, vector environments and ALE's native environment."""

import time
from argparse import Namespace
from statistics import median

import numpy as np
from common import print_table
from timing.sb3_comparison import compare_throughput

from inferl.datamodules.base import ExperienceDataModule
from inferl.datamodules.envs.factory import make_env
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.settings import AtariSettings, Budget, EnvSettings

ATARI_STEP_COUNT = 1920  # per measurement, summed over environments


class DiscardingDataModule(ExperienceDataModule):
    """Takes random actions and stores nothing, so that only the environments' code is timed."""

    def explore(self, context):
        return context.random.integers(self.spaces.shapes.actions, size=self.env.num_envs).tolist()

    def store_step(self, env_index, step):
        pass

    def generate_due_batches(self, actor):
        return iter(())

    def get_buffer_state(self):
        return {}

    def load_buffer_states(self, rank_states, restarted_indices):
        pass


def benchmark_environments(options: Namespace) -> None:
    shared_overrides = (
        "net.hidden=[64,64] algo.rollout_steps=2048 algo.batch_size=64 algo.epochs=10 steps=20480"
    )
    tasks = {
        "wrapper": "env.id=minigrid:MiniGrid-Empty-5x5-v0 "
        "env.wrappers=[minigrid.wrappers:ImgObsWrapper,gymnasium.wrappers:FlattenObservation]",
        "4 stacked frames": "env.id=popgym:popgym-PositionOnlyCartPoleEasy-v0 env.frame_stack=4",
        "16 vectorized environments": "env.id=CartPole-v1 env.vectorize=true env.num_envs=16",
    }
    for name, task in tasks.items():
        arms = {f"PPO, PC, {name}": f"ppo {task}"}
        compare_throughput(arms, shared_overrides, options, sb3_step_count=4096)


def benchmark_atari_stepping(options: Namespace) -> None:
    """Print Pong's CPU cost per step, without a learner. It does not need an idle machine."""
    datamodules = {}
    for num_envs, native in [(1, False), (1, True), (8, False), (8, True), (64, True)]:
        env = EnvSettings(
            "PongNoFrameskip-v4", num_envs=num_envs, atari=AtariSettings(native=native)
        )
        with make_env(env) as probe:
            spaces = SpaceCodec.from_env(probe, env)
        datamodule = DiscardingDataModule(env, spaces, 0, Budget(), [ATARI_STEP_COUNT])
        datamodule.setup("fit")
        datamodules[num_envs, native] = datamodule
    costs = {arm: [] for arm in datamodules}
    for _ in range(options.rounds):
        for arm, datamodule in datamodules.items():
            costs[arm].append(_measure_step_seconds(datamodule))
    rows = []
    for (num_envs, native), samples in costs.items():
        process_seconds, thread_seconds = map(median, zip(*samples, strict=True))
        rows.append(
            [num_envs, native, f"{1 / process_seconds:,.0f}", f"{thread_seconds * 1e6:.1f}"]
        )
        datamodules[num_envs, native].teardown("fit")
    print_table(
        ["Environments", "Native", "Steps per CPU second", "Main thread, µs per step"], rows
    )


def _measure_step_seconds(datamodule: DiscardingDataModule) -> np.ndarray:
    """Return the CPU seconds per step of the process, and of the main thread."""
    last_step = datamodule.progress.steps + ATARI_STEP_COUNT
    start = np.array([time.process_time(), time.thread_time()])
    while datamodule.progress.steps < last_step:
        list(datamodule.generate_batches(datamodule))
    return (np.array([time.process_time(), time.thread_time()]) - start) / ATARI_STEP_COUNT
