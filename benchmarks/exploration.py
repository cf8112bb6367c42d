"""Counts the episodes until Chain and Deep Sea are solved.

    python benchmarks/exploration.py SEEDS MAX_EPISODES "PRESET key=value ..." ...

SEEDS is a count, or a range such as 100:103 for tuning. Deep Sea is solved once under 90% of the
episodes so far have missed the reward, as in bsuite. Chain is solved once 90 of 100 consecutive
episodes return 10 or more, of the optimal 11. Each run stops soon after that.
"""

import sys
from dataclasses import replace

import numpy as np
from common import build_trial, print_table, read_returns, train_trials

from inferl.app.experiments.trial import TrialSpec

MIN_STAGE_EPISODES = 200


def find_solving_episode(trial: TrialSpec) -> int | None:
    """Return the number of the first episode at which the task is solved, or None."""
    returns = read_returns(trial)
    if "Chain" in trial.config.env.id:
        is_solved = np.convolve(returns >= 10, np.ones(100))[: len(returns)] >= 90
    else:
        is_solved = np.cumsum(returns < 0.5) < 0.9 * np.arange(1, len(returns) + 1)
    return int(is_solved.argmax()) + 1 if is_solved.any() else None


def train_until_solved(arm: str, seeds: range, max_episodes: int) -> list[int | None]:
    """Return each seed's solving episode. Resuming is exact, so the stages do not affect it."""
    trials = {seed: build_trial(f"{arm} episodes={max_episodes}", seed) for seed in seeds}
    solving_episodes = dict.fromkeys(seeds)
    budget = 0
    while budget < max_episodes and not all(solving_episodes.values()):
        budget = min(max(budget + MIN_STAGE_EPISODES, budget * 5 // 4), max_episodes)
        unsolved = {seed: trial for seed, trial in trials.items() if not solving_episodes[seed]}
        train_trials(
            [
                replace(trial, config=replace(trial.config, episodes=budget))
                for trial in unsolved.values()
                if trial.read_final_summary().get("episodes", 0) < budget
            ]
        )
        solving_episodes |= {seed: find_solving_episode(trial) for seed, trial in unsolved.items()}
    return list(solving_episodes.values())


def main(seed_range: str, max_episodes: str, *arms: str) -> None:
    seeds = range(*map(int, seed_range.split(":")))
    rows = []
    for arm in arms:
        episodes = train_until_solved(arm, seeds, int(max_episodes))
        per_seed = " ".join(str(episode or "no") for episode in episodes)
        rows.append([arm, f"{sum(map(bool, episodes))} of {len(episodes)}", per_seed])
        print(rows[-1], file=sys.stderr)
    print_table(["Arm", f"Solved within {max_episodes}", "Episodes, by seed"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
