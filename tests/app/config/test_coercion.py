from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from support.configs import get_config_value, load_config_text

from inferl import BadInputError
from inferl.app.config import yaml_io
from inferl.app.config.loading import load_config


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("steps=1e6", 1_000_000),
        ("steps=1_000_000", 1_000_000),
        ("seed=010", 10),
        ("--optim.lr=1e-05", 1e-5),
        ("optim.lr=1", 1.0),
        ("optim.clip_norm=None", None),
        ("env.rescale=True", True),
        ("net.hidden=[64, 64]", [64, 64]),
        ("net.hidden=[]", []),
        ("optim.name=SGD", "sgd"),
        ("algo.name=DQN", "dqn"),
        ("trainer.devices=[0,1]", [0, 1]),
        ("trainer.precision=64", 64),
        ("env.kwargs.flag=False", False),
        ("env.kwargs.nothing=None", None),
        ("env.kwargs.map_name=4x4", "4x4"),
        ("env.kwargs.size=1e-3", 0.001),
        ("out=010", "010"),
        ("wandb.name=a: b #1", "a: b #1"),
        ("wandb.notes=${oc.env:HOME}", "${oc.env:HOME}"),
    ],
)
def test_argument_is_parsed_by_key_type(argument, expected):
    key = argument.removeprefix("--").partition("=")[0]
    actual = get_config_value(load_config("DDQN", [argument]), key)
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("key", "source", "expected"),
    [
        ("env.kwargs.flag", "no", False),
        ("env.kwargs.flag", "OFF", False),
        ("env.kwargs.flag", "'no'", "no"),
        ("env.kwargs.flags", "[Yes, {on: off}, 'on', n]", [True, {"on": False}, "on", "n"]),
        ("env.kwargs.rewards", "[{01: 1.10}]", [{1: 1.1}]),
        ("out", "2026_01_06", "2026_01_06"),
        ("wandb.name", "1.10", "1.10"),
        ("wandb.name", "true", "true"),
        ("wandb.group", "007", "007"),
        ("wandb.tags", "[1e3, no, 1.10, 007]", ["1e3", "no", "1.10", "007"]),
        ("net.hidden", "[64,128,1e2]", [64, 128, 100]),
        ("net.hidden", "[1, 024]", [1, 24]),
        ("optim.lr", "1.000", 1.0),
    ],
)
def test_config_value_is_equal_in_argument_file_and_stored_file(key, source, expected):
    from_argument = load_config("dqn", [f"{key}={source}"])
    from_file = load_config_text(f"{key}: {source}")
    for config in (
        from_argument,
        from_file,
        load_config_text(yaml_io.dump_yaml(asdict(from_file))),
    ):
        assert repr(get_config_value(config, key)) == repr(expected)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("seed", np.int64(3), 3),
        ("seed", 2**63 - 1, 2**63 - 1),
        ("optim.lr", np.float32(0.5), 0.5),
        ("env.rescale", np.True_, True),
        ("net.hidden", (8, 16.0), [8, 16]),
        ("out", Path("run"), "run"),
    ],
)
def test_python_value_is_converted_to_builtin_type(key, value, expected):
    assert repr(get_config_value(load_config("dqn", [{key: value}]), key)) == repr(expected)


def test_null_does_not_select_choice_named_none():
    assert load_config_text("env: {channels: none}").env.channels == "none"
    with pytest.raises(BadInputError, match=r"env\.channels must be one of"):
        load_config_text("env:\n  channels:\n")
