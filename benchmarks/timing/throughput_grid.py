"""Measures short runs on CartPole across network shapes and algorithms, to find slow cases."""

import math
from argparse import Namespace

from common import print_table
from timing.throughput import INTERVAL_COUNT, measure_inferl, measure_sb3

BASE_OVERRIDES = "env.id=CartPole-v1 diagnostics.every=None eval.every=None log.progress=false"
RULE_OVERRIDES = {"PC": "", "Backprop": "rule.name=bp", "Gradient solver": "rule.solver=gradient"}
# Each is (width, hidden layer count, batch size, environment count).
SHAPES = [
    *[(32, 1, 1, 1), (32, 8, 64, 1), (128, 2, 1, 1), (128, 2, 1024, 1), (128, 2, 64, 16)],
    *[(1024, 1, 64, 1), (1024, 2, 1, 1), (1024, 2, 64, 1), (1024, 8, 64, 1), (1024, 2, 1024, 1)],
    *[(100, 3, 50, 3), (257, 4, 17, 1), (300, 2, 200, 1), (512, 2, 65, 1)],
]
SLOW_ARM_FACTOR = 6  # SB3, the torch back end and the gradient solver get shorter runs
STEPS_BY_PRESET = {
    **dict.fromkeys(["dqn", "ddqn", "vdqn", "dvdqn"], 3000),
    **dict.fromkeys(["cem", "reinforce", "a2c", "ppo"], 8192),
}


def benchmark_shapes(options: Namespace) -> None:
    """Print the throughput of DQN relative to SB3's, with one update per iteration."""
    rows = [_measure_shape(*shape, options) for shape in SHAPES]
    header = ["Hidden layers", "Batch", "Environments", "SB3 steps per second"]
    print_table([*header, "PC", "Backprop", "PC on torch", "Gradient solver"], rows)


def _measure_shape(
    width: int, depth: int, batch_size: int, env_count: int, options: Namespace
) -> list:
    base_arm = (
        f"dqn {BASE_OVERRIDES} net.hidden=[{','.join([str(width)] * depth)}] "
        f"algo.batch_size={batch_size} env.num_envs={env_count} algo.train_every={env_count} "
        "algo.learning_starts=1 algo.n_step=1 algo.epsilon.start=0.05"
    )
    # An estimate of the seconds per update, so that each run takes about one second.
    update_seconds = 4e-4 + (8 + (depth - 1) * width) * width * (batch_size + 50) * 1e-10
    long_steps, short_steps = (
        INTERVAL_COUNT * env_count * math.ceil(1 / (INTERVAL_COUNT * factor * update_seconds))
        for factor in (1, SLOW_ARM_FACTOR)
    )
    sb3_speed = measure_sb3(
        f"{base_arm} steps={short_steps}", 2 * short_steps, options, steady_state=True
    )
    arms = [
        f"{base_arm} steps={long_steps}",
        f"{base_arm} steps={long_steps} rule.name=bp",
        f"{base_arm} steps={short_steps} net.backend=torch",
        f"{base_arm} steps={short_steps} rule.solver=gradient",
    ]
    ratios = [f"{measure_inferl(arm, options, steady_state=True) / sb3_speed:.2g}" for arm in arms]
    return [f"{depth} × {width}", batch_size, env_count, f"{sb3_speed:,.0f}", *ratios]


def benchmark_algorithms(options: Namespace) -> None:
    """Print each preset's throughput from Python, from the command line, and on two ranks."""
    rows = [_measure_preset(preset, options) for preset in STEPS_BY_PRESET]
    rule_labels = [f"{label}: Python / CLI" for label in RULE_OVERRIDES]
    print_table(["Steps per second", "SB3", *rule_labels, "PC, 2 ranks"], rows)


def _measure_preset(preset: str, options: Namespace) -> list[str]:
    step_count = STEPS_BY_PRESET[preset]
    is_q_learning = preset.endswith("dqn")
    arm = f"{preset} {BASE_OVERRIDES} steps={step_count}"
    if is_q_learning:
        arm += " algo.learning_starts=64 algo.epsilon.decay=1"
    sb3_step_count = step_count // (3 if is_q_learning else 2)
    sb3_speed = measure_sb3(arm, sb3_step_count, options, steady_state=True)
    cells = ["" if math.isnan(sb3_speed) else f"{sb3_speed:,.0f}"]
    for overrides in RULE_OVERRIDES.values():
        speeds = [
            measure_inferl(f"{arm} {overrides}", options, steady_state=True, use_cli=use_cli)
            for use_cli in (False, True)
        ]
        cells.append(" / ".join(f"{speed:,.0f}" for speed in speeds))
    distributed_arm = f"{arm} trainer.devices=2 steps={2 * step_count}"
    return [preset, *cells, f"{measure_inferl(distributed_arm, options, steady_state=True):,.0f}"]
