"""The result of `dry_run=true`: a command's trials, and an estimate of their cost."""

import math
import time
import timeit
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from inferl.app.config.schema import Config
from inferl.app.experiments.trial import TrialSpec
from inferl.datamodules.settings import EpisodeSettings, ReplaySettings, RolloutSettings
from inferl.modules.settings import A2CSettings

SAMPLED_TRIAL_COUNT = 8  # the cost of the others is extrapolated
ENV_TIMING_SECONDS = 0.05
TIMED_ACTIVATION_COUNT = 2**17
# A model of one core's training time: docs/performance.md has its errors.
STEP_SECONDS = 40e-6
UPDATE_SECONDS = 60e-6
FORWARD_PASSES_PER_UPDATE = {"bp": 3, "pc": 5}  # Q-learning adds one for its targets
TYPICAL_EPISODE_LENGTH = 200  # for budgets in episodes, if the environment has no time limit


class PlannedTrial(NamedTuple):
    """`directory` is None if it depends on results. `completed_fraction` is of the budget."""

    label: str
    seed: int
    directory: Path | None
    completed_fraction: float


@dataclass
class TrialPlan:
    """`core_seconds` estimates the remaining training time on one CPU core."""

    trials: list[PlannedTrial]
    core_seconds: float
    notes: list[str]

    def __str__(self) -> str:
        lines = ["done   seed  trial"]
        for label, seed, directory, fraction in self.trials:
            lines.append(f"{fraction:4.0%} {seed:6}  {label}  ({directory or 'after tuning'})")
        remaining_count = sum(trial.completed_fraction < 1 for trial in self.trials)
        cost = f": roughly {format_duration(self.core_seconds)} on one CPU core"
        lines.append(
            f"{len(self.trials):,} trials, of which {remaining_count:,} are left to run"
            f"{cost if remaining_count else ''}."
        )
        return "\n".join([*lines, *self.notes])


def format_duration(seconds: float) -> str:
    minutes = seconds / 60
    return f"{minutes / 60:,.1f} hours" if minutes > 120 else f"{max(minutes, 1):.0f} min"


def build_plan(entries: list[tuple[str, TrialSpec, bool]], notes: list[str]) -> TrialPlan:
    """Summarize `entries`: each trial's label, the trial, and whether its settings are final."""
    rows = []
    remaining = []
    for label, trial, is_final in entries:
        fraction = trial.read_completed_fraction() if is_final else 0.0
        path = trial.directory.path if is_final else None
        rows.append(PlannedTrial(label, trial.config.seed, path, fraction))
        remaining += [(trial, 1 - fraction)] * (fraction < 1)
    sample = remaining[:: math.ceil(len(remaining) / SAMPLED_TRIAL_COUNT) or 1]
    seconds = sum(fraction * estimate_core_seconds(trial) for trial, fraction in sample)
    return TrialPlan(rows, seconds * len(remaining) / max(len(sample), 1), notes)


def estimate_core_seconds(trial: TrialSpec) -> float:
    """Combine the measured times of an environment step and of a forward pass."""
    from inferl.datamodules.envs.isolation import run_isolated

    config = trial.config
    env_seconds, episode_length = run_isolated(config.env, lambda: _time_env(config))
    updates_per_step, rows_per_step = _count_update_work(config, episode_length)
    step_counts = (
        config.steps,
        config.episodes and config.episodes * episode_length,
        config.updates and config.updates / updates_per_step,
    )
    pass_count = FORWARD_PASSES_PER_UPDATE["bp" if config.rule.name == "bp" else "pc"]
    pass_count += isinstance(config.algo, ReplaySettings)
    _, copy_count = config.algo.get_memory_multipliers()
    copy_count *= 2 if isinstance(config.algo, A2CSettings) else 1
    network_seconds = _time_forward_pass(trial) * copy_count * (1 + pass_count * rows_per_step)
    step_seconds = STEP_SECONDS + env_seconds + UPDATE_SECONDS * updates_per_step
    return min(filter(None, step_counts)) * (step_seconds + network_seconds)


def _count_update_work(config: Config, episode_length: int) -> tuple[float, float]:
    """Return the updates, and the rows that they train on, per environment step."""
    algo = config.algo
    if isinstance(algo, ReplaySettings):
        update_rate = algo.gradient_steps / algo.train_every
        return update_rate, update_rate * algo.batch_size
    if isinstance(algo, RolloutSettings):
        batch_size = min(algo.batch_size or algo.rollout_steps, algo.rollout_steps)
        row_count = min(algo.rollout_steps, batch_size * (algo.batches_per_epoch or math.inf))
        row_rate = algo.epochs * row_count / algo.rollout_steps
        return row_rate / batch_size, row_rate
    assert isinstance(algo, EpisodeSettings)
    return algo.epochs / (algo.batch_size * episode_length), algo.epochs


def _time_env(config: Config) -> tuple[float, int]:
    """Return the CPU seconds of a step with a random action, and the time limit in steps."""
    from inferl.datamodules.envs.factory import make_env

    with closing(make_env(config.env)) as env:
        env.reset(seed=0)
        step_count = 0
        start_time = time.process_time()
        # An environment may reject an action that its mask forbids.
        with suppress(Exception):
            while time.process_time() - start_time < ENV_TIMING_SECONDS:
                step_count += 1
                if any(env.step(env.action_space.sample())[2:4]):
                    env.reset()
        seconds = (time.process_time() - start_time) / max(step_count, 1)
        return seconds, (env.spec and env.spec.max_episode_steps) or TYPICAL_EPISODE_LENGTH


def _time_forward_pass(trial: TrialSpec) -> float:
    """Return the CPU seconds per row of the network's forward pass."""
    import torch
    from threadpoolctl import threadpool_limits

    from inferl.modules.networks.factory import make_architecture
    from inferl.modules.networks.network import compute_outputs

    assert trial.spaces is not None
    spec = trial.spaces.shapes
    architecture = make_architecture(trial.config.net, spec, spec.actions)
    network = architecture.make_network(torch.zeros(architecture.parameter_count))
    inputs = torch.zeros(max(TIMED_ACTIVATION_COUNT // sum(architecture.sizes), 32), spec.inputs)
    call = partial(compute_outputs, network, inputs)
    with threadpool_limits(1):  # on a busy machine, waiting threads would count as CPU time
        return min(timeit.repeat(call, timer=time.thread_time, repeat=3, number=1)) / len(inputs)
