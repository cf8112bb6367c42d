import time
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

import pytest
from annotated_types import Ge, Gt, Interval, Len, MaxLen
from support.configs import assert_cli_rejects, load_config_text

from inferl import BadInputError
from inferl.app.config import registry, yaml_io
from inferl.app.config.loading import load_config
from inferl.app.config.type_hints import describe_type
from inferl.modules.settings import QSettings


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train ddqn/cartpol", "Did you mean 'ddqn/cartpole'?"),
        ("train ddqn optim.rl=1", "Did you mean 'optim.lr'?"),
        ("train ddqn gamma=1", "Did you mean 'algo.gamma'?"),
        ("train ddqn otpim.lr=1", "Did you mean 'optim.lr'?"),
        ("train ddqn algo.name=ddqm", "Did you mean 'ddqn'?"),
        ("train ddqn env.id=???", "env.id is ???"),
        ("train ddqn steps", "Expected key=value"),
        ("train ddqn steps=1.5", "steps must be int ≥ 1 or None, not '1.5'."),
        ("train ddqn steps=0", "int ≥ 1"),
        ("train ddqn steps=None", "no budget"),
        ("train ddqn seed=true", "seed must be int ≥ 0"),
        ("train ddqn seed=1e19", "below 2^63"),
        ("train ddqn env.rescale=1", "env.rescale must be bool"),
        ("train ddqn net.conv=[[8,3]]", "of length 3"),
        ("train ddqn steps=x steps=1", "steps must be"),
        ("train ddqn algo.gamma=1.5", "float in [0, 1]"),
        ("train ddqn optim.lr=.nan", "optim.lr must be float ≥ 0"),
        ("train ddqn optim=adam", "such as optim.name"),
        ("train ddqn net.hidden=[64,0]", "net.hidden must be"),
        ("train ddqn net.hidden=[64", "net.hidden is not valid YAML"),
        ("train ddqn rule.solver=newton", "sequential, gradient, momentum"),
        ("train ddqn env.id=CartPol-v1", "CartPole"),
        ("train ddqn env.id=nowhere:Env-v0", "nowhere"),
        ("train ddqn env.kwargs.color=red", "color"),
        ("train ddqn env.id=Pendulum-v1", "needs a Discrete action space"),
        ("train ppo algo.critic.hidden=[1e7,1e7]", "the critic needs"),
        ("train cem env.id=FrozenLake-v1 diagnostics.optimum=true", "gamma below 1"),
        ("train ppo algo.buffer_size=5", "Unknown key 'algo.buffer_size'"),
        ("train ppo algo.rollout_steps=1e12", "a rollout needs"),
        ("train ddqn env.id=LunarLander-v3", "pip install"),
        ("train ddqn algo.buffer_size=1e12", "replay buffer needs 64,000.0 GB"),
        ("train ddqn net.hidden=[1e6,1e6]", "network needs 20,000."),
        ("train ddqn trainer.devices=2 algo.batch_size=1", "at least the number of ranks"),
        ("train ddqn net.backend=compiled trainer.precision=bf16-mixed", "needs the CPU"),
        ("train ddqn trainer.devices=[0,1]", "trainer: "),
        ("train ddqn wandb.project=team/project", "wandb.project must be"),
        (f"train ddqn wandb.tags=[{'x' * 65}]", "str of length 1 to 64"),
        ("train ddqn env.kwargs.layout={null}", "must be strings or numbers"),
        ("train missing.yaml", "Cannot read missing.yaml"),
        ("resume nowhere", "not a run"),
        ("eval nowhere episode=3", "Did you mean 'episodes'?"),
        ("trian ddqn", "invalid choice"),
    ],
)
def test_cli_rejects_invalid_arguments(capsys, arguments, message):
    assert_cli_rejects(capsys, arguments.split(" "), message)


@pytest.mark.parametrize("key", ["callbacks", "loggers"])
@pytest.mark.parametrize(
    "value",
    [
        "{class_path: a.B}",
        "[a.B]",
        "[{init_args: {}}]",
        "[{class_path: 1}]",
        "[{class_path: a.B, args: {}}]",
        "[{class_path: a.B, init_args: [1]}]",
    ],
)
def test_config_rejects_malformed_object_spec(key, value):
    with pytest.raises(BadInputError, match=rf"{key} must be list\[{{class_path: str, init_args"):
        load_config("dqn", [f"{key}={value}"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("optim.lr: 0.1\noptim: {lr: 0.5}", "optim.lr is set twice"),
        ("algo: {epsilon.end: 0.1, epsilon: {end: 0.2}}", "algo.epsilon.end is set twice"),
        ("env.kwargs: {a: 1}\nenv.kwargs.a.b: 2", "env.kwargs.a is set twice"),
        ("env.kwargs.a.b: 2\nenv.kwargs: {a: 1}", "env.kwargs.a is set twice"),
        ("by_rule: {pc: {optim.lr: 1}, pc.optim.lr: 2}", "by_rule.pc.optim.lr is set twice"),
        ("env.kwargs.rewards: {1: 1, 01: 2}", "01 is set twice"),
        ("seed: 1\nnet.hidden: [1,024]", "line 2: 1,024 is ambiguous"),
        ("env.kwargs.weights: [0,5, 0,25]", "0,5 is ambiguous"),
        ("env.kwargs.physics: {gravity: 9,8}", "9,8 is ambiguous"),
        ("steps: 10.000", "10.000 is ambiguous"),
        ("optim.lr: 0,001", "decimal point"),
        ("diagnostics: off", "is a section"),
        ("env.kwargs: no", "must be a mapping"),
        ("env.kwargs: {token: ${oc.env:NAME}}", "Quote a"),
        ("seed: !!bool maybe", "not valid YAML"),
        ("algo: {name: ppo, critic.hidden: [8]}\nnet.layers: a:b", "critic.hidden has no effect"),
        ("algo: {name: a2c, critic.activation: tanh}\nnet.layers: a:b", "has no effect"),
        ("env: {atari.sticky: 0, kwargs.repeat_action_probability: 0.5}", "env.atari.sticky"),
    ],
)
def test_config_file_rejects_ambiguous_input(content, message):
    with pytest.raises(BadInputError, match=message):
        load_config_text(content)


def build_cyclic_mapping():
    mapping = {}
    mapping["env"] = mapping
    return mapping


@pytest.mark.parametrize(
    "override",
    [
        "steps=" + "1" * 50_000,
        "steps=" + "1" * 50_000 + "x",
        "optim.lr=" + "1" * 50_000 + ".5e",
        "env.kwargs.size=" + "1" * 50_000,
        "1" * 50_000 + "=1",
        "wandb.notes=" + "\\" * 50_000 + "${",
        "env.kwargs.a=[" + "1," * 400_000 + "]",
        "env.kwargs.a=[&a " + "x" * 5000 + ", *a" * 5000 + "]",
        {"steps": 10**20_000},
        {"wandb.name": 10**20_000},
        {"env.kwargs": {"a": {10**20_000: 1}}},
        {"env.kwargs.a": [[[0] * 1000] * 1000] * 1000},
        build_cyclic_mapping(),
    ],
    ids=range(13),
)
def test_config_rejects_oversized_input_quickly(override):
    start_time = time.process_time()
    with pytest.raises(BadInputError) as raised:
        load_config("dqn", [override])
    assert time.process_time() - start_time < 5
    assert len(str(raised.value)) < 400


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        (Annotated[int, Ge(0)] | None, "int ≥ 0 or None"),
        (Annotated[float, Gt(0)], "float > 0"),
        (Annotated[float, Interval(gt=0, le=1)], "float in (0, 1]"),
        (Annotated[list[Annotated[int, Ge(1)]], MaxLen(9)], "list[int ≥ 1] of length ≤ 9"),
        (Annotated[str, Len(1, 64)], "str of length 1 to 64"),
        (Literal["a", 1], "one of a, 1"),
    ],
)
def test_describe_type_includes_constraints(hint, expected):
    assert describe_type(hint) == expected


@dataclass
class CustomSettings(QSettings):
    temperature: Annotated[float, Gt(0)] = 1
    mode: Literal["no", "Full"] = "no"
    betas: tuple[float, float] = (0.9, 0.99)
    weights: dict[str, float] = field(default_factory=lambda: {"a": 1.0})
    extra: Any = None


def test_custom_settings_are_validated_and_stored(monkeypatch):
    entry = registry.AlgorithmEntry(CustomSettings, "custom:Algorithm")
    monkeypatch.setitem(registry.ALGORITHMS, "custom", entry)
    overrides = ["algo.mode=Full", "algo.betas=[0, 1e-1]", "algo.weights.b=2", "algo.extra=[no]"]
    config = load_config_text("algo.name: custom", overrides)
    expected = CustomSettings(
        name="custom",
        temperature=1.0,
        mode="Full",
        betas=(0.0, 0.1),
        weights={"a": 1.0, "b": 2.0},
        extra=[False],
    )
    assert repr(config.algo) == repr(expected)
    assert load_config_text(yaml_io.dump_yaml(asdict(config))) == config
    assert load_config("config.yaml", ["algo.mode=no"]).algo.mode == "no"
    with pytest.raises(BadInputError, match=r"algo\.temperature must be float > 0, not '0'"):
        load_config("config.yaml", ["algo.temperature=0"])
