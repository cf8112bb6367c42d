import traceback
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from support.helpers import SMALL_RUN_OVERRIDES, read_summary

from inferl import BadInputError, TrainingError, evaluate, report, resume, train
from inferl.app.cli import main
from inferl.app.config.loading import load_config
from inferl.datamodules.envs.factory import make_env
from inferl.datamodules.settings import EnvSettings

SECRET = "s3cr3t'\\value"
MARKER = "s3cr3t"  # the part of SECRET that no escaping changes
REFERENCE = "${oc.env:SERVICE_TOKEN}"
OVERRIDES = {
    **SMALL_RUN_OVERRIDES,
    "env.id": "Service-v0",
    "net.backend": "torch",
    "rule.name": "bp",
    "steps": 40,
}


class ServiceEnv(CartPoleEnv):
    def __init__(self, token, *, fail=False, options=None):
        super().__init__()
        assert token == SECRET
        self.token = token
        self.fail = fail
        self.options = options

    def step(self, action):
        if self.fail:
            raise ConnectionError(f"401 for {self.token!r}")
        return super().step(action)


@pytest.fixture(autouse=True)
def register_service(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Service-v0", ServiceEnv, max_episode_steps=10)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)


def find_files_with_secret():
    files = [path for path in Path().rglob("*") if path.is_file()]
    return sorted(path.name for path in files if MARKER.encode() in path.read_bytes())


@pytest.mark.parametrize(
    "argument",
    [
        "env.kwargs.token=s3cr3t",
        "env.kwargs.token=*s3cr3t",
        "env.kwargs.API_KEY=s3cr3t,",
        "env.kwargs.db.clientSecret=s3cr3t",
        "env.kwargs.password=5353",
        "env={kwargs: {servers: [{X-Auth-Token: s3cr3t}]}}",
        "env.kwargs={credentials: {service: s3cr3t}}",
        "env.kwargs.url=postgres://user:s3cr3t@host.invalid/db",
        "env.kwargs.url=https://${oc.env:HOST}/?a=1&apikey=s3cr3t",
        "callbacks=[{class_path: a.B, init_args: {token: s3cr3t}}]",
        "loggers=[{class_path: a.B, init_args: {uri: 'https://user:s3cr3t@host.invalid'}}]",
        "loggers={class_path: a.B, api_key: s3cr3t}",
    ],
)
@pytest.mark.parametrize("command", ["train", "compare"])
def test_cli_rejects_literal_credential_without_echo(command, argument, capsys):
    assert main([command, "dqn", argument]) == 2
    message = capsys.readouterr().err
    assert "${oc.env:NAME}" in message
    assert MARKER not in message and "5353" not in message
    assert not list(Path().iterdir())


def test_cli_rejects_literal_credential_in_files(capsys):
    Path("custom.yaml").write_text("env: {kwargs: {token: s3cr3t}}")
    Path("sweep.yaml").write_text(
        "command: [inferl, train, dqn]\nmethod: grid\n"
        "parameters: {env.kwargs.token: {values: ['', s3cr3t]}}"
    )
    assert [main(["train", "custom.yaml"]), main(["sweep", "sweep.yaml"])] == [2, 2]
    messages = capsys.readouterr().err
    assert messages.count("${oc.env:NAME}") == 2 and MARKER not in messages


def test_config_accepts_values_that_are_not_credentials():
    kwargs = {
        "max_tokens": 5000,
        "key_position": [1, 2],
        "key": "red",
        "eos_token": "</s>",
        "reward_per_token": 0.5,
        "use_token": True,
        "token_file": "token.txt",
        "tokenizer": "bpe",
        "secret": 42,
        "secret_door": "north",
        "password": None,
        "credentials": {"user": "me", "password": REFERENCE},
        "url": f"https://me:{REFERENCE}@host.invalid:80/a@b?token={REFERENCE}",
    }
    assert load_config("dqn", [{"env.kwargs": kwargs}]).env.kwargs == kwargs


def test_make_env_resolves_nested_references_and_defaults():
    options = [
        {"header": f"Bearer {REFERENCE}"},
        "${oc.env:UNSET_NAME,a}",
        "${x}",
        f"\\{REFERENCE}",
    ]
    config = load_config(
        "dqn", [OVERRIDES, {"env.kwargs": {"token": REFERENCE, "options": options}}]
    )
    expected = [{"header": f"Bearer {SECRET}"}, "a", "${x}", REFERENCE]
    assert make_env(config.env).unwrapped.options == expected
    assert config.env.kwargs["options"] == options


def test_cli_reports_unset_variable(capsys):
    assert main(["train", "dqn", "env.kwargs.token=${oc.env:UNSET_NAME}"]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert "env.kwargs.token" in message and "'UNSET_NAME' not found" in message


def test_make_env_redacts_constructor_error():
    with pytest.raises(BadInputError, match="unexpected keyword argument 'typo'") as raised:
        make_env(EnvSettings("Service-v0", {"token": REFERENCE, "typo": 1}))
    assert MARKER not in "".join(traceback.format_exception(raised.value))


def test_train_redacts_step_error():
    with pytest.raises(TrainingError) as raised:
        train("dqn", OVERRIDES, {"env.kwargs": {"token": REFERENCE, "fail": True}}, out="run")
    assert MARKER not in "".join(traceback.format_exception(raised.value))
    assert "ConnectionError: 401" in read_summary("run")["error"]
    assert find_files_with_secret() == []


def test_run_with_literal_credential_resumes_and_accepts_reference(monkeypatch):
    with monkeypatch.context() as patch:  # as version 0.4 trained it
        patch.setattr("inferl.app.config.loading.reject_literal_credentials", lambda _: None)
        run = train("dqn", OVERRIDES, {"env.kwargs.token": SECRET}, out="runs/old")
    resume(run, steps=50)
    assert evaluate(run, episodes=1)["mean_return"] > 0
    report("runs")
    assert find_files_with_secret() == ["config.yaml", "last.ckpt"]
    resume(run, {"env.kwargs.token": REFERENCE}, steps=60)
    assert read_summary(run)["env_steps"] == 60
    assert find_files_with_secret() == []
