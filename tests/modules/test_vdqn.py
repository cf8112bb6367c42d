import numpy as np
import pytest
import torch
from support.algorithm_modules import (
    get_last_loss,
    make_exploration_context,
    make_random_transitions,
    make_variational_module,
    mock_learners,
)
from support.helpers import SMALL_RUN_OVERRIDES, read_csv_rows

from inferl import evaluate, load_agent, train
from inferl.datamodules.interface import TrainingCounters
from inferl.modules.vdqn import DoubleVDQN


def test_double_vdqn_shares_noise_between_online_and_target():
    module = make_variational_module(algorithm_class=DoubleVDQN, initial_scale=0.3)
    batch = make_random_transitions(6)
    selector_q_values, next_q_values = module.next_values(batch, TrainingCounters())
    assert torch.equal(selector_q_values, next_q_values)  # the networks start with equal parameters
    module.online.mean[-1] += 1
    selector_q_values, next_q_values = module.next_values(batch, TrainingCounters())
    np.testing.assert_allclose(selector_q_values - next_q_values, [[0, 1]] * 6, atol=1e-12)


def test_noise_keys_do_not_overflow_after_many_updates():
    module = make_variational_module()
    batch = make_random_transitions(7)
    first_q_values, _ = module.next_values(batch, TrainingCounters(updates=10**9))
    second_q_values, _ = module.next_values(batch, TrainingCounters(updates=10**9 + 1))
    assert (first_q_values != second_q_values).all()


@pytest.mark.parametrize(("draw", "expected_sample_count"), [("episode", 2), ("step", 6)])
def test_exploration_resamples_per_episode_or_step(draw, expected_sample_count):
    module = make_variational_module(draw=draw)
    context = make_exploration_context(np.ones((2, 3)), episode_seeds=[11, 12])
    q_values = np.concatenate([module.compute_exploration_q_values(context) for _ in range(3)])
    assert len(np.unique(q_values, axis=0)) == expected_sample_count


def compute_linear_q_values(parameters, observations, member):
    """Evaluate one member of an ensemble of two 3-by-2 linear layers."""
    flat = parameters.flat.detach().numpy()
    weight = flat[:12].reshape(2, 3, 2)[member]
    bias = flat[12:16].reshape(2, 2)[member]
    return observations @ weight + bias


def test_randomized_prior_targets_and_bootstrap_masks_match_definition():
    module = make_variational_module(
        hidden_sizes=(), members=2, random_prior=3, target_draw="mean", bootstrap=0.25
    )
    mock_learners(module)
    batch = make_random_transitions(2000, discount=0.9)
    module.learn(batch, TrainingCounters())
    loss = get_last_loss(module)
    for member, td_targets in enumerate(loss.target.chunk(2)):
        next_q_values = sum(
            compute_linear_q_values(parameters, batch.next_observation, member)
            for parameters in (module.target, module.prior_function)
        )
        prior_q_values = compute_linear_q_values(module.prior_function, batch.observation, member)
        prior = prior_q_values[range(2000), batch.action]
        assert prior.std() > 1
        np.testing.assert_allclose(td_targets, batch.reward + 0.9 * next_q_values.max(1) - prior)

    masks = loss.weight.view(2, -1)
    assert [*masks.mean(1), masks.prod(0).mean()] == pytest.approx([0.25, 0.25, 0.0625], abs=0.03)
    module.learn(batch, TrainingCounters(updates=1))
    assert torch.equal(get_last_loss(module).weight, loss.weight)


@pytest.mark.parametrize(
    ("preset", "arguments"),
    [
        ("vdqn", "rule.name=bp"),
        ("dvdqn", "rule.solver=gradient"),
        ("dvdqn", "algo.members=3 algo.random_prior=1 algo.bootstrap=0.5"),
    ],
)
def test_vdqn_learns_under_each_rule(preset, arguments):
    overrides = {"env.id": "toy_envs:Identity-v0", "optim.lr": 0.01, "algo.epsilon.start": 1}
    run = train(preset, SMALL_RUN_OVERRIDES, overrides, arguments.split(), steps=600)
    assert evaluate(run, episodes=30)["mean_return"] == 1
    agent = load_agent(run)
    assert np.array_equal(agent.values(0), agent.values(0))
    assert (agent.spread(0) > 0).all()
    first_row = read_csv_rows(run / "metrics.csv")[0]
    assert {"vi_loss", "bellman_error", "entropy", "scale_3"} <= first_row.keys()
