from support.algorithm_modules import get_last_loss, make_policy_module, make_two_episodes

from inferl.datamodules.interface import TrainingCounters


def test_reinforce_advantage_is_discounted_return_without_normalization():
    overrides = {
        "algo.normalise_advantages": False,
        "algo.discount_gradient": True,
        "algo.gamma": 0.5,
        "algo.reduction": "sum",
        "algo.rho": 1,
    }
    module = make_policy_module("reinforce", overrides)
    module.learn(make_two_episodes(), TrainingCounters())
    assert get_last_loss(module).advantage.tolist() == [1, 2.5, 3, 1, 0.25]
