import sys

import pytest
from disruptive_envs import ACTIONS, get_overrides
from support.helpers import SMALL_RUN_OVERRIDES, read_summary

from inferl import TrainingError, evaluate, train
from inferl.app.cli import main
from inferl.app.config.loading import load_config
from inferl.app.experiments.trial import TrialSpec

TINY_OVERRIDES = {**SMALL_RUN_OVERRIDES, "net.backend": "torch", "rule.name": "bp", "steps": 20}


@pytest.mark.parametrize(
    ("method", "start_step"), [("constructor", 0), ("reset", 8), ("step", 5), ("close", 1)]
)
def test_train_fails_on_system_exit_in_environment(tmp_path, method, start_step):
    with pytest.raises(TrainingError, match=r"sys.exit\(0\) at .*disruptive_envs.py"):
        train(
            "ddqn",
            TINY_OVERRIDES,
            get_overrides("exit", method=method, start_step=start_step),
            out="run",
        )
    if method == "constructor":
        assert not list(tmp_path.iterdir())
    else:
        assert read_summary("run")["status"] == "failed"


def test_evaluate_fails_on_system_exit_in_environment(monkeypatch, capsys):
    monkeypatch.setitem(ACTIONS, "exit", lambda: None)
    run = train("ddqn", TINY_OVERRIDES, get_overrides("exit"))
    monkeypatch.setitem(ACTIONS, "exit", lambda: sys.exit(2))
    with pytest.raises(TrainingError, match=r"sys.exit\(2\)"):
        evaluate(run)
    assert main(["eval", str(run)]) == 1
    assert capsys.readouterr().out == ""


def test_trial_with_status_zero_fails_without_finished_summary(tmp_path):
    job = TrialSpec.from_config(tmp_path, load_config("ddqn", []))
    job.directory.path.mkdir()
    job.directory.summary_path.write_text('{"status": "running"}')
    assert "status 0 before finishing" in job.describe_failure(0)
    job.directory.summary_path.write_text('{"status": "finished"}')
    assert job.describe_failure(0) is None
