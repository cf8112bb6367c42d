from importlib.util import find_spec

import pytest

from inferl.app.cli import main
from inferl.app.config import presets
from inferl.app.config.loading import load_config
from inferl.app.experiments.catalog import list_experiments
from inferl.app.training.probing import probe_spaces


def test_list_command_shows_all_presets_and_experiments(capsys):
    assert main(["list"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert names == [*presets.list_presets(), *list_experiments()]


@pytest.mark.parametrize("rule_name", ["pc", "bp"])
def test_presets_load_with_each_rule(rule_name):
    for name in presets.list_presets():
        assert load_config(name, [f"rule.name={rule_name}"]).rule.name == rule_name


def test_preset_environments_have_supported_spaces():
    configs = {repr(config.env): config for config in map(load_config, presets.list_presets())}
    for config in configs.values():
        if "Bullet" not in config.env.id or find_spec("pybullet"):  # an optional extra
            assert probe_spaces(config).shapes.actions
