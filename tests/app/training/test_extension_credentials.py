import traceback
from dataclasses import asdict
from pathlib import Path

import pytest
from pytorch_lightning import Callback
from support.configs import load_config_text
from support.helpers import SMALL_RUN_OVERRIDES, read_summary

from inferl import BadInputError, TrainingError, train
from inferl.app.config.loading import load_config
from inferl.app.config.resolution import resolve_config
from inferl.app.training import extensions
from inferl.credentials import redact_config

SECRET = "s3cr3t-value"
REFERENCE = "${oc.env:SERVICE_TOKEN}"


class ServiceCallback(Callback):
    """Raises an exception that contains `token`, in the constructor or at the end of training."""

    def __init__(self, token, *, fail_early=False):
        if fail_early:
            raise ValueError(f"invalid token {token!r}")
        self.token = token

    def on_train_end(self, trainer, module):
        raise ConnectionError(f"401 for {self.token!r}")


@pytest.fixture(autouse=True)
def register_service(monkeypatch):
    monkeypatch.setattr(extensions, "import_object", {"service.Callback": ServiceCallback}.get)
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)


def build_overrides(**init_args):
    return {"callbacks": [{"class_path": "service.Callback", "init_args": init_args}]}


def instantiate_callback(**init_args):
    config = load_config("dqn", [build_overrides(**init_args)])
    (callback,) = extensions.Extensions().add_configured(config).callbacks
    assert config.callbacks[0]["init_args"] == init_args
    return callback


def test_callback_receives_resolved_reference():
    assert instantiate_callback(token=REFERENCE).token == SECRET


def test_callback_with_unset_variable_is_rejected():
    with pytest.raises(BadInputError, match=r"callbacks\.init_args\.token.*UNSET_NAME"):
        instantiate_callback(token="${oc.env:UNSET_NAME}")


def test_callback_constructor_error_is_redacted():
    with pytest.raises(BadInputError, match="invalid token") as raised:
        instantiate_callback(token=REFERENCE, fail_early=True)
    assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_callback_hook_error_is_redacted():
    overrides = [SMALL_RUN_OVERRIDES, "net.backend=torch", build_overrides(token=REFERENCE)]
    with pytest.raises(TrainingError) as raised:
        train("dqn", overrides, steps=10, out="run")
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    assert f"401 for '{REFERENCE}'" in read_summary("run")["error"]
    files = [path for path in Path("run").rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{class_path: a.B, init_args: {api_key: s3cr3t}}", "loggers.init_args.api_key contains"),
        ("{api_key: s3cr3t}", "loggers must be"),
    ],
)
def test_config_file_rejects_literal_logger_credential_without_echo(entry, message):
    with pytest.raises(BadInputError, match=message) as raised:
        load_config_text(f"loggers: [{entry}]")
    assert "s3cr3t" not in str(raised.value)


def test_redact_config_covers_callbacks():
    config = resolve_config([build_overrides(token=SECRET)], [])
    (spec,) = redact_config(asdict(config))["callbacks"]
    assert spec["init_args"] == {"token": "<redacted>"}
