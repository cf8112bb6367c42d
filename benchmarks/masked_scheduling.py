"""Measures the default presets on a masked MultiDiscrete scheduling task, under each rule.

It exits with status 1 unless every seed of ppo under predictive coding finds the best schedule.
"""

import argparse

import numpy as np
from common import print_table, read_returns, train_arms
from scheduling_env import list_schedule_returns

from inferl import evaluate

TASK = "env.id=scheduling_env:Scheduling-v0"
STEP_COUNTS = {"ppo": 51_200, "ddqn": 20_000}
SEED_COUNT = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    first_seed = parser.parse_args().first_seed
    schedule_returns = sorted(list_schedule_returns())
    optimum = schedule_returns[-1]
    print(
        f"Of {len(schedule_returns)} schedules, the best has the return {optimum:.1f}, the second "
        f"{schedule_returns[-2]:.1f}, and a random one {np.mean(schedule_returns):.1f}.\n"
    )
    arms = {
        f"{preset} rule.name={rule}": f"{preset} rule.name={rule} {TASK} steps={step_count}"
        for preset, step_count in STEP_COUNTS.items()
        for rule in ("pc", "bp")
    }
    trials = train_arms(list(arms.values()), range(first_seed, first_seed + SEED_COUNT))
    scores = {}
    rows = []
    for label, arm in arms.items():
        scores[label] = [
            evaluate(trial.directory.path, episodes=1)["mean_return"] for trial in trials[arm]
        ]
        final_returns = [read_returns(trial)[-100:].mean() for trial in trials[arm]]
        cells = (
            " ".join(f"{value:.2f}" for value in row) for row in (scores[label], final_returns)
        )
        rows.append([label, *cells])
    print_table(["Arm", "Greedy return, by seed", "Last 100 training episodes, by seed"], rows)
    if not np.allclose(scores["ppo rule.name=pc"], optimum):
        raise SystemExit("A seed of ppo under predictive coding did not find the best schedule.")


if __name__ == "__main__":
    main()
