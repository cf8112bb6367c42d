import random
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from support.configs import assert_cli_rejects, load_config_text

from inferl import BadInputError
from inferl.app.config import yaml_io
from inferl.app.config.loading import load_config
from inferl.app.experiments.sweep_spec import read_sweep_spec

ALIAS_BOMB = "a0: &a0 [0]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1},' * 9}]\n" for i in range(1, 10))


def load_sweep(parameters, command='[inferl, train, dqn, "${args}"]'):
    Path("sweep.yaml").write_text(f"method: grid\ncommand: {command}\nparameters: {parameters}")
    return read_sweep_spec(Path("sweep.yaml"), None).trials


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_file_accepts_windows_encodings(encoding):
    lines = [
        "extends: ddqn/cartpole",
        "steps: 2e3",
        "optim.lr: 3e-4",
        "wandb: {name: café}",
        "env:",
    ]
    Path("custom.yaml").write_text("\n".join(lines), encoding, newline="\r\n")
    expected = load_config("ddqn/cartpole", ["steps=2000", "optim.lr=0.0003", "wandb.name=café"])
    assert asdict(load_config("custom.yaml")) == asdict(expected)


def test_dump_yaml_round_trips_arbitrary_strings():
    generator = random.Random(0)
    fragments = ["${", "1e3", "None", "no", "010", ": ", *"}\\$#'\"\néa"]
    texts = ["".join(generator.choices(fragments, k=generator.randint(1, 3))) for _ in range(60)]
    config = load_config("dqn", [{"wandb.tags": texts, "env.kwargs": {"a.b": texts}}])
    restored = load_config_text(yaml_io.dump_yaml(asdict(config)))
    assert (restored.wandb.tags, restored.env.kwargs) == (texts, {"a.b": texts})
    for text in texts:
        assert load_config("dqn", [{"wandb.notes": text}]).wandb.notes == text


def test_config_file_accepts_merge_keys_and_empty_sections():
    config = load_config_text("env.kwargs: {a: &a {x: 1}, b: &b {<<: *a, x: 2}, c: {<<: *b}}\nenv:")
    assert config.env.kwargs == {"a": {"x": 1}, "b": {"x": 2}, "c": {"x": 2}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "must contain a YAML mapping"),
        ("seed: 1\nseed: 2", "line 2: seed is set twice"),
        ("env:\n\tid: x", "line 2"),
        ("seed:\xa01\nsteps: 2", "non-breaking space"),
        ("extends: custom.yaml", "extends itself"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("a: " + "[" * 5000 + "]" * 5000, "16 levels"),
        ("a: &a [*a]", "16 levels"),
        (ALIAS_BOMB, "10,000 values"),
        ("#" * 2_000_000, "1,000,000 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_cli_rejects_invalid_file(capsys, content, message):
    Path("custom.yaml").write_text(content, "utf-8")
    assert_cli_rejects(capsys, ["train", "custom.yaml"], message)


def test_sweep_values_match_wandb_loader():
    values = "[yes, no, Off, 'no', 010, 0x10, 1_000, 1:30, 1.10, 4x4, [on, ~]]"
    trials = load_sweep(f"{{env.kwargs.x: {{values: {values}}}}}")
    assert repr([trial["env.kwargs.x"] for trial in trials]) == repr(yaml.safe_load(values))


def test_sweep_parses_exponents_and_preserves_names():
    trials = load_sweep("{optim.lr: {value: 1e-3}, seed: {value: 08}, wandb.name: {value: 1.10}}")
    assert trials == [{"optim.lr": 0.001, "seed": 8, "wandb.name": "1.10"}]


@pytest.mark.parametrize(
    "parameters",
    [
        "{optim.lr: {value: 1}, optim: {parameters: {lr: {value: 2}}}}",
        "{optim.lr: {value: 1}, optim: {value: {lr: 2}}}",
        "{optim.lr: {value: 1, values: [2, 3]}}",
        "{seed: {values: [2, 3]}}",
    ],
)
def test_sweep_rejects_duplicate_parameters(parameters):
    with pytest.raises(BadInputError, match=r"set twice|has both"):
        load_sweep(parameters, '[inferl, train, dqn, "${args}", seed=1]')
