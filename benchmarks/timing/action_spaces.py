"""Compares the throughput on MultiDiscrete and masked actions with SB3's PPO and MaskablePPO.

Both libraries run the default `ppo` preset's layers and schedule. The ratios use CPU time, and
exclude start-up and a warm-up.
"""

from argparse import Namespace
from statistics import median

from common import print_table
from sb3_contrib import MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import PPO
from timing.observation_spaces import measure_inferl, measure_sb3

SCHEDULING = "ppo env.id=scheduling_env:Scheduling-v0"
TAXI = f"ppo env.id=Taxi-v4 env.wrappers=[{__name__}:add_mask_method]"
TASKS = {
    "Scheduling without masks, against PPO": (f"{SCHEDULING} env.kwargs.masked=false", PPO),
    "Scheduling with masks, against MaskablePPO": (SCHEDULING, MaskablePPO),
    "Taxi with masks, against MaskablePPO": (TAXI, MaskablePPO),
}
ROLLOUT_STEPS = 2048  # one rollout warms up, and one is timed


def add_mask_method(env):
    """MaskablePPO does not read Taxi's `info["action_mask"]`."""
    taxi = env.unwrapped
    return ActionMasker(env, lambda _: taxi.action_mask(taxi.s))


def benchmark_actions(options: Namespace) -> None:
    rows = []
    for label, (task, ppo_class) in TASKS.items():
        rounds = []
        for seed in range(options.rounds):
            arm = f"{task} seed={seed}"
            step_counts = (ROLLOUT_STEPS, ROLLOUT_STEPS)
            baseline = measure_sb3(arm, *step_counts, ppo_class=ppo_class)
            speeds = [measure_inferl(f"{arm} rule.name={r}", *step_counts) for r in ("pc", "bp")]
            rounds.append([baseline, *(speed / baseline for speed in speeds)])
        baselines, *ratio_columns = zip(*rounds, strict=True)
        cells = (f"{median(r):.1f} ({min(r):.1f} to {max(r):.1f})" for r in ratio_columns)
        rows.append([label, f"{median(baselines):,.0f}", *cells])
    print_table(["Work", "SB3's steps per CPU second", "PC, times SB3", "Backprop"], rows)
