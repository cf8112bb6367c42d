"""Compares the throughput of full runs with that of Stable-Baselines3 (SB3).

inferl runs with its default logging, diagnostics, evaluation, checkpoints and offline W&B.
"""

from argparse import Namespace
from statistics import median

from common import print_table
from timing.throughput import measure_inferl, measure_sb3

SB3_LABEL = "Stable-Baselines3, backprop"


def compare_throughput(
    arms: dict[str, str], shared_overrides: str, options: Namespace, *, sb3_step_count: int
) -> None:
    """Print each arm's steps per second, and its ratio to SB3's in the same round.

    Args:
        arms: A preset and its overrides, by label. SB3 gets the first arm's settings.
        shared_overrides: Applied to every arm, before the arm's own.
        options: The command-line options of speed.py.
        sb3_step_count: The length of SB3's run.
    """
    rounds = []
    for seed in range(options.rounds):
        seeded_arms = {}
        for label, arm in arms.items():
            preset, *overrides = arm.split()
            seeded_arms[label] = " ".join([preset, shared_overrides, *overrides, f"seed={seed}"])
        first_arm = next(iter(seeded_arms.values()))
        speeds = {SB3_LABEL: measure_sb3(first_arm, sb3_step_count, options)}
        speeds |= {label: measure_inferl(arm, options) for label, arm in seeded_arms.items()}
        rounds.append(speeds)
    rows = []
    for label in rounds[0]:
        ratios = [speeds[label] / speeds[SB3_LABEL] for speeds in rounds]
        ratio_cell = f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
        rows.append([label, f"{median(speeds[label] for speeds in rounds):,.0f}", ratio_cell])
    print_table(["Agent", "Steps per second", "Times SB3 (range)"], rows)


def benchmark_dqn(options: Namespace) -> None:
    shared_overrides = (
        "env.id=CartPole-v1 net.hidden=[128,128] steps=15000 algo.batch_size=64 "
        "algo.train_every=1 algo.learning_starts=64 algo.n_step=1"
    )
    arms = {
        "DQN, PC": "dqn",
        "DQN, PC on the torch back end": "dqn net.backend=torch steps=5000",
        "Double DQN, PC": "ddqn",
        "DVDQN, PC": "dvdqn",
        "DQN, backprop": "dqn rule.name=bp",
        "DVDQN, backprop": "dvdqn rule.name=bp",
        "DQN, PC with 32 steps of the gradient solver": "dqn rule.solver=gradient steps=3000",
    }
    compare_throughput(arms, shared_overrides, options, sb3_step_count=5000)


def benchmark_ppo(options: Namespace) -> None:
    shared_overrides = (
        "env.id=HalfCheetah-v5 net.hidden=[64,64] algo.rollout_steps=2048 algo.batch_size=64 "
        "algo.epochs=10 steps=51200"  # enough to include an evaluation
    )
    arms = {
        "PPO, PC": "ppo",
        "PPO, backprop": "ppo rule.name=bp",
        "PPO, PC with 32 steps of the gradient solver": "ppo rule.solver=gradient steps=6144",
    }
    compare_throughput(arms, shared_overrides, options, sb3_step_count=8192)


def benchmark_pong(options: Namespace) -> None:
    shared_overrides = (
        "algo.name=dqn algo.batch_size=32 algo.train_every=4 algo.learning_starts=32 algo.n_step=1 "
        "algo.epsilon.start=0.05 algo.epsilon.end=0.05 steps=2000 "
        "diagnostics.every=None"  # a full run spreads their cost over far more steps
    )
    arms = {
        "DQN, PC": "ddqn/pong",
        "DQN, PC with the linearised solver": "ddqn/pong rule.solver=linearised",
        "DQN, backprop": "ddqn/pong rule.name=bp",
    }
    compare_throughput(arms, shared_overrides, options, sb3_step_count=1000)
