import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
from support.configs import load_config_text
from support.helpers import build_environment

from inferl.app.config import yaml_io
from inferl.app.config.loading import load_config, load_file_layers
from inferl.app.config.resolution import resolve_config


def test_by_rule_selects_learning_rate_unless_overridden():
    def load_lr(*overrides):
        return load_config("pc-thesis/cartpole-dqn", overrides).optim.lr

    assert load_lr() == 0.01
    assert load_lr("rule.name=bp") == 0.0005
    assert load_lr("optim.lr=0.3", "rule.name=bp") == 0.3


def test_budget_override_replaces_preset_budget():
    config = load_config("pc-thesis/cartpole-dqn", ["steps=500"])
    assert (config.steps, config.episodes) == (500, None)
    config = load_config("ddqn", ["episodes=5", "updates=7"])
    assert (config.steps, config.episodes, config.updates) == (None, 5, 7)


def test_layers_merge_mappings_and_replace_other_values():
    config = load_config_text(
        "env.kwargs: {a: {x: 1}, b: {x: 1}, c: [1], d: '${a}', e: '???'}",
        "env.kwargs={a: {y: 2}, b: [2], c: {x: 2}, d: {y: 2}, e: 2}",
    )
    assert config.env.kwargs == {
        "a": {"x": 1, "y": 2},
        "b": [2],
        "c": {"x": 2},
        "d": {"y": 2},
        "e": 2,
    }


def test_partial_section_keeps_algorithm_defaults():
    epsilon = load_config_text("algo: {name: vdqn, epsilon.decay: 5}").algo.epsilon
    assert (epsilon.start, epsilon.decay) == (0.0, 5)


def test_configs_do_not_share_mutable_defaults():
    expected = asdict(load_config("dqn"))
    config = load_config("dqn")
    for values in (config.net.hidden, config.wandb.tags, config.callbacks):
        values.append(1)
    config.env.kwargs["a"] = 1
    assert asdict(load_config("dqn")) == expected


def test_config_accepts_inherited_critic_keys_with_custom_network():
    config = load_config("pc-thesis/ant-ppo", ["net.layers=a:b"])
    assert asdict(load_config("dqn", [asdict(config)])) == asdict(config)
    config.algo.critic.hidden = [8]
    Path("run/checkpoints").mkdir(parents=True)
    Path("run/config.yaml").write_text(yaml_io.dump_yaml(asdict(config)))
    assert load_config("run/config.yaml").algo.critic.hidden == [8]
    assert resolve_config(load_file_layers(Path("run/config.yaml")), []).algo.critic.hidden == [8]


@pytest.mark.parametrize(
    ("arguments", "unused_packages"),
    [
        ("--help", {"torch", "numba", "omegaconf", "pydantic"}),
        ("train ddqn stpes=1", {"torch", "numba", "omegaconf"}),
        ("train ddqn env.id=Nope-v0", {"torch", "numba"}),
        ("train ddqn callbacks=[{class:x}]", {"torch", "numba"}),
    ],
)
def test_help_and_config_errors_skip_slow_imports(arguments, unused_packages):
    command = [sys.executable, "-X", "importtime", "-m", "inferl", *arguments.split()]
    result = subprocess.run(command, env=build_environment(), capture_output=True, text=True)
    imported_modules = set(result.stderr.split())
    assert "inferl.app.config.loading" in imported_modules
    assert imported_modules.isdisjoint(unused_packages)
