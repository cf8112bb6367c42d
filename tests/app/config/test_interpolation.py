import pytest
from support.configs import assert_cli_rejects, get_config_value, load_config_text

from inferl.app.config.loading import load_config
from inferl.app.experiments.comparison import build_comparison_study


@pytest.mark.parametrize(
    ("key", "source", "expected"),
    [
        ("optim.decay_steps", "${steps}", 500),
        ("optim.clip_norm", "${steps}", 500.0),
        ("optim.decay_steps", "${episodes}", None),
        ("algo.critic.hidden", "${net.hidden}", [8, 4]),
        ("algo.critic.hidden", "['${net.hidden[1]}', 1e1, '${steps}']", [4, 10, 500]),
        ("algo.critic.activation", "${net.activation}", "sigmoid"),
        ("env.rescale", "${log.progress}", True),
        ("env.max_episode_steps", "${env.kwargs.size}", 7),
    ],
)
def test_reference_resolves_after_later_overrides(key, source, expected):
    overrides = ["steps=500", "net={hidden: [8, 4], activation: sigmoid}", "env.kwargs.size=7"]
    from_argument = load_config("ppo", [f"{key}={source}", overrides])
    from_file = load_config_text(f"extends: ppo\n{key}: {source}", overrides)
    for config in (from_argument, from_file):
        assert repr(get_config_value(config, key)) == repr(expected)


def test_reference_chain_resolves_in_any_order():
    config = load_config_text("log.every: ${eval.every}\neval.every: ${steps}\nsteps: 9")
    assert config.log.every == 9


def test_override_replaces_reference():
    assert load_config_text("seed: ${seed}", "seed=3").seed == 3


@pytest.mark.parametrize("key", ["out", "wandb.name", "env.kwargs.a"])
@pytest.mark.parametrize("text", ["${steps}", "${oc.env:HOME}", "\\${steps", "a ${"])
def test_text_key_is_not_interpolated(key, text):
    assert get_config_value(load_config("dqn", [f"{key}={text}"]), key) == text


def format_references(key, count):
    return "[" + ",".join([f"'${{{key}}}'"] * count) + "]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("seed=${seed}", "cycle: seed -> seed"),
        ("seed=${threads} threads=${steps} steps=${seed}", "seed -> threads"),
        ("net.hidden=['${net.hidden[0]}']", "cycle"),
        ("seed=${stpes}", "seed refers to the unknown key 'stpes'. Did you mean 'steps'?"),
        ("seed=${optim}", "is a section"),
        ("seed=${env.kwargs.size}", "Cannot resolve seed=${env.kwargs.size}"),
        ("seed=${net.hidden[9]}", "Cannot resolve"),
        ("seed=${steps.a}", "Cannot resolve"),
        ("seed=${algo.gamma}", "seed=${algo.gamma} must be int ≥ 0, not 0.99"),
        ("seed=${wandb.name} wandb.name=${steps}", "not '${steps}'"),
        ("seed=${oc.env:HOME}", "not a valid reference"),
        ("seed=${steps}${steps}", "not a valid reference"),
        ("seed=${steps", "not a valid reference"),
        ("net.hidden=[${steps}]", "Quote a"),
        (f"net.hidden={format_references('steps', 33)}", "more than 32 references"),
        (
            f"seed={format_references('threads', 32)} threads={format_references('steps', 32)}",
            "must be int in [1, 1024]",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_cli_rejects_invalid_reference(capsys, arguments, message):
    assert_cli_rejects(capsys, ["train", "dqn", *arguments.split()], message)


def test_compare_resolves_references_per_arm():
    arguments = ["optim.lr=0.1,0.2", "algo.critic.lr=${optim.lr}"]
    arms = build_comparison_study("ppo", arguments, 1, 1).arms
    assert [arm.build_config({}).algo.critic.lr for arm in arms] == [0.1, 0.2]
