"""Helpers for the tests of config loading."""

from dataclasses import asdict
from pathlib import Path

from inferl.app.cli import main
from inferl.app.config.loading import load_config
from inferl.app.config.schema import flatten_config


def load_config_text(content, *overrides):
    """Write `content` to config.yaml in the working directory, and load that file."""
    Path("config.yaml").write_text(content)
    return load_config("config.yaml", overrides)


def get_config_value(config, key):
    return flatten_config(asdict(config))[key]


def assert_cli_rejects(capsys, arguments, message):
    """Assert exit status 2, one line of output that contains `message`, and no new files."""
    initial_paths = set(Path().rglob("*"))
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert set(Path().rglob("*")) == initial_paths
