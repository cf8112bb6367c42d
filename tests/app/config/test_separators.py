import pytest
from support.configs import get_config_value

from inferl import BadInputError
from inferl.app.experiments.comparison import build_comparison_study


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("optim.lr=0,001", "0,001 is ambiguous"),
        ("optim.lr=0,5", "0,5 is ambiguous"),
        ("lr_grid=1e-3,2,5e-4", "2,5e-4 is ambiguous"),
        ("algo.target_every=10,000", "10,000 is ambiguous"),
        ("steps=1,500", "1,500 is ambiguous"),
        ("net.hidden=[1,024],[8]", "1,024 is ambiguous"),
        ("algo.n_step=1,2 algo.n_step=3,4", "set twice"),
        ("optim.name=adam optim.momentum=0.5,0.9", "no effect in any arm"),
    ],
)
def test_compare_rejects_ambiguous_arms(arguments, message):
    with pytest.raises(BadInputError, match=message):
        build_comparison_study("dqn", arguments.split(), 1, 1)


@pytest.mark.parametrize(
    ("key", "values", "expected"),
    [
        ("algo.batch_size", "64,128", [64, 128]),
        ("optim.weight_decay", "0,1e-4", [0, 1e-4]),
        ("optim.lr", "1.0,2", [1, 2]),
        ("env.kwargs.flag", "yes,no,'no'", [True, False, "no"]),
    ],
)
def test_compare_splits_unambiguous_values(key, values, expected):
    arms = build_comparison_study("dqn", [f"{key}={values}"], 1, 1).arms
    assert [get_config_value(arm.build_config({}), key) for arm in arms] == expected
