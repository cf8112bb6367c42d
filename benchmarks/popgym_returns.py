"""Measures the default ppo on POPGym's position-only CartPole, under each rule. It needs `popgym`.

It exits with status 1 unless every seed under predictive coding reaches `MIN_RETURN`.
"""

from common import print_table, read_returns, train_arms

from inferl import evaluate

TASK = "ppo env.id=popgym:popgym-PositionOnlyCartPoleEasy-v0"
ARMS = ["env.frame_stack=4 rule.name=pc", "env.frame_stack=4 rule.name=bp", "rule.name=pc"]
MIN_RETURN = 0.9  # balancing for all 200 steps has the return 1


def main() -> None:
    trials = train_arms([f"{TASK} {arm}" for arm in ARMS], range(3))
    scores = {}
    rows = []
    for arm, arm_trials in zip(ARMS, trials.values(), strict=True):
        scores[arm] = [evaluate(trial.directory.path)["mean_return"] for trial in arm_trials]
        final_returns = [read_returns(trial)[-100:].mean() for trial in arm_trials]
        cells = (" ".join(f"{value:.3f}" for value in row) for row in (scores[arm], final_returns))
        rows.append([arm, *cells])
    print_table(["Arm", "Greedy return, by seed", "Last 100 training episodes, by seed"], rows)
    if min(scores[ARMS[0]]) < MIN_RETURN:
        raise SystemExit(f"A seed under predictive coding is below {MIN_RETURN}.")


if __name__ == "__main__":
    main()
