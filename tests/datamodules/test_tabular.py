from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from support.helpers import SMALL_RUN_OVERRIDES, assert_same_run, read_csv_rows

from inferl import BadInputError, load_agent, resume, train
from inferl.app.config.loading import load_config
from inferl.app.training.builders import build_datamodule
from inferl.app.training.probing import probe_spaces
from inferl.datamodules.mdp import MDP, find_optimal_actions, policy_iteration, value_iteration

# The number of steps from each cell of the 4x4 FrozenLake to the goal; 0 for terminal cells.
DISTANCES = np.array([6, 5, 4, 5, 5, 0, 3, 0, 4, 3, 2, 0, 0, 2, 1, 0])
OPTIMAL_VALUES = 0.7 ** (DISTANCES - 1.0) * (DISTANCES > 0)
FAST_LEARNING_OVERRIDES = [
    "rule.name=bp",
    "net.hidden=[32,32]",
    "optim.name=adam",
    "optim.lr=0.01",
    "log.every=50",
]


def generate_batches(update_count, *overrides):
    config = load_config("pc-thesis/frozenlake-table", [*overrides, f"updates={update_count}"])
    datamodule = build_datamodule(config, probe_spaces(config))
    datamodule.setup("fit")
    while not datamodule.is_finished:
        for batch, _ in datamodule.generate_batches(None):
            yield batch, datamodule.sample_held_out(batch)


@pytest.mark.parametrize("solve", [value_iteration, policy_iteration])
def test_dynamic_programming_matches_shortest_path_values(solve):
    action_values = solve(MDP.of(gym.make("FrozenLake-v1", is_slippery=False)), 0.7)
    np.testing.assert_allclose(action_values.max(1), OPTIMAL_VALUES, atol=1e-12)
    assert find_optimal_actions(action_values)[0].tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    "env_id", ["FrozenLake8x8-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1"]
)
def test_value_iteration_matches_policy_iteration(env_id):
    mdp = MDP.of(gym.make(env_id))
    np.testing.assert_allclose(value_iteration(mdp, 0.9), policy_iteration(mdp, 0.9), atol=1e-8)


def test_batch_and_held_out_partition_state_action_pairs():
    ((batch, held_out),) = generate_batches(1, "algo.batch_size=32")
    pairs = [4 * rows.observation.argmax(1) + rows.action for rows in (batch, held_out)]
    assert sorted(np.concatenate(pairs)) == list(range(64))


def test_outcome_frequencies_match_transition_probabilities():
    outcome_counts = Counter()
    for batch, _ in generate_batches(900, "env.kwargs.is_slippery=true"):
        (row,) = np.flatnonzero(batch.serial == 4 * 14 + 2)  # right, from the cell next to the goal
        outcome_counts[
            batch.next_observation[row].argmax(), batch.reward[row], batch.discount[row]
        ] += 1
    assert outcome_counts == pytest.approx(
        {(10, 0, 0.7): 300, (14, 0, 0.7): 300, (15, 1, 0): 300}, abs=45
    )


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("pc-thesis/frozenlake-table", [*FAST_LEARNING_OVERRIDES, "updates=400"]),
        ("pc-thesis/frozenlake-supervised", [*FAST_LEARNING_OVERRIDES, "updates=400"]),
        ("tabular/frozenlake", ["steps=15000", "algo.epsilon.end=1", "optim.lr=1"]),
    ],
)
def test_training_solves_frozenlake_and_logs_exact_losses(preset, overrides):
    run = train(preset, overrides, "log.progress=false")
    agent = load_agent(run)
    first, *_, last = read_csv_rows(run / "metrics.csv")
    error = np.mean(
        [(agent.values(state).max() - OPTIMAL_VALUES[state]) ** 2 for state in range(16)]
    )
    assert float(last["optimal_value_loss"]) == pytest.approx(error, abs=1e-8)
    assert error < min(1e-3, float(first["optimal_value_loss"]))
    assert float(last["wrong_states"]) == 0


def test_optimality_metrics_match_expected_values_for_uniform_policy():
    overrides = "env.id=FrozenLake-v1", "env.kwargs.is_slippery=false", "diagnostics.optimum=true"
    (row,) = read_csv_rows(
        train("cem", overrides, "algo.gamma=0.7", "algo.output_scale=0", steps=1) / "metrics.csv"
    )
    assert float(row["optimal_cross_entropy"]) == pytest.approx(np.log(4))
    # The greedy action is always left, which is optimal in cell 3 and in the five terminal cells.
    assert (float(row["wrong_states"]), float(row["optimal_policy_loss"])) == (10, 10 / 16)


def test_tabular_q_learning_matches_expected_values():
    env = {"id": "toy_envs:ConstantReward-v0"}
    greedy = "algo.epsilon={start: 0, end: 0}"
    run = train("tabular", greedy, "algo.gamma=0.5", "optim.lr=0.5", env=env, steps=2)
    assert load_agent(run).values([1]).tolist() == [0.5 + 0.5 * (1 + 0.5 * 0.5 - 0.5), 0]


def test_table_training_resumes_exactly():
    overrides = [
        "pc-thesis/frozenlake-table",
        FAST_LEARNING_OVERRIDES,
        "algo.batch_size=9",
        "env.kwargs.is_slippery=true",
    ]
    assert_same_run(
        resume(train(*overrides, updates=33), updates=120), train(*overrides, updates=120)
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo.data=table", "need a transition table"),
        ("diagnostics.optimum=true", "need a transition table"),
        ("env.id=FrozenLake-v1 algo.data=supervised episodes=5", "runs no episodes"),
    ],
)
def test_train_rejects_missing_table_or_episode_budget(overrides, message):
    with pytest.raises(BadInputError, match=message):
        train("dqn", SMALL_RUN_OVERRIDES, overrides.split())
