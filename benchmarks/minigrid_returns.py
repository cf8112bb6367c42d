"""Measures the default presets on MiniGrid-Empty-5x5, under each rule. It needs `minigrid`.

It exits with status 1 unless every seed of ppo under predictive coding reaches `MIN_RETURN`.
"""

from common import print_table, read_returns, train_arms

from inferl import evaluate

TASK = (
    "env.id=minigrid:MiniGrid-Empty-5x5-v0 env.wrappers=[minigrid.wrappers:ImgObsWrapper] "
    "steps=20480"
)
MIN_RETURN = 0.9  # the shortest path has the return 0.955


def main() -> None:
    arms = {
        f"{preset} rule.name={rule}": f"{preset} rule.name={rule} {TASK}"
        for preset in ("ppo", "ddqn")
        for rule in ("pc", "bp")
    }
    trials = train_arms(list(arms.values()), range(3))
    scores = {}
    rows = []
    for label, arm in arms.items():
        scores[label] = [evaluate(trial.directory.path)["mean_return"] for trial in trials[arm]]
        final_returns = [read_returns(trial)[-100:].mean() for trial in trials[arm]]
        cells = (
            " ".join(f"{value:.3f}" for value in row) for row in (scores[label], final_returns)
        )
        rows.append([label, *cells])
    print_table(["Arm", "Greedy return, by seed", "Last 100 training episodes, by seed"], rows)
    if min(scores["ppo rule.name=pc"]) < MIN_RETURN:
        raise SystemExit(f"A seed of ppo under predictive coding is below {MIN_RETURN}.")


if __name__ == "__main__":
    main()
