import os
import signal
from pathlib import Path

import gymnasium as gym
import pytest
from pytorch_lightning.callbacks import LambdaCallback
from support.helpers import SMALL_RUN_OVERRIDES, read_summary
from toy_envs import ConstantRewardEnv

from inferl import BadInputError, compare, sweep, train
from inferl.app.config import yaml_io
from inferl.app.config.loading import load_config
from inferl.app.experiments.trial import TrialSpec, run_trial
from inferl.app.training.requeue import find_requeued_run

OVERRIDES = {**SMALL_RUN_OVERRIDES, "net.backend": "torch", "rule.name": "bp", "steps": 10}


class EpisodicEnv(ConstantRewardEnv):
    """pytest imports this file under a name that a new process cannot import."""

    def __init__(self):
        super().__init__(ends=True)


def test_run_that_failed_before_first_step_does_not_block_directory(monkeypatch):
    trial = TrialSpec.from_config(Path(), load_config("dqn", [OVERRIDES]))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("inferl.modules.dqn.DQN.explore", lambda *_: 1 / 0)
        run_trial(trial)
    assert read_summary(trial.directory.path)["status"] == "failed"
    run_trial(trial)
    assert trial.read_final_summary()["env_steps"] == 10
    with pytest.raises(BadInputError, match="already holds a run"):
        train("dqn", OVERRIDES, out=trial.directory.path)


@pytest.mark.parametrize("out", [None, "run"])
def test_requeued_train_continues_run_with_same_config(out, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "12")
    stop = LambdaCallback(on_train_batch_end=lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        train("dqn", OVERRIDES, callbacks=[stop], out=out)
    (run,) = (path.parent for path in Path().rglob("summary.json"))
    assert read_summary(run)["env_steps"] == 1
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert find_requeued_run(load_config("dqn", [OVERRIDES, {"seed": 1, "out": out}])) is None
    assert train("dqn", OVERRIDES, out=out) == run
    assert read_summary(run)["env_steps"] == 10


def test_sweep_sends_class_from_unimportable_module_to_trials():
    document = {"method": "grid", "command": ["train", "dqn"], "parameters": {"seed": {"value": 1}}}
    Path("sweep.yaml").write_text(yaml_io.dump_yaml(document))
    (result,) = sweep("sweep.yaml", OVERRIDES, env=EpisodicEnv)
    assert result.score == 1


def test_trials_use_current_working_directory_and_variables(monkeypatch, tmp_path):
    def make_env():
        reward = float(os.environ.get("TRIAL_REWARD", "0")) + float(Path("reward.txt").read_text())
        return gym.wrappers.TransformReward(EpisodicEnv(), lambda _: reward)

    monkeypatch.setitem(
        gym.registry, "Local-v0", gym.envs.registration.EnvSpec("Local-v0", make_env)
    )
    monkeypatch.setattr("inferl.app.api.report", Path)
    for name, file_reward, expected_return in (("first", "1", 11), ("second", "2", 2)):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        Path("reward.txt").write_text(file_reward)
        with pytest.MonkeyPatch.context() as patch:
            if name == "first":
                patch.setenv("TRIAL_REWARD", "10")
            compare("dqn", OVERRIDES, "env.id=Local-v0", seeds=1, out="out")
        (run,) = Path("out").glob("trial-*/")
        assert read_summary(run)["mean_return"] == expected_return


def test_trial_directory_changes_with_imported_sources():
    Path("lab/parts").mkdir(parents=True)
    sources = {
        "lab/nets.py": "import torch, widths\nfrom .parts import blocks\nfrom modules import dqn",
        "lab/parts/blocks.py": "from .. import nets",
        "widths.py": "WIDTH = 8",
        "unrelated.py": "",
    }
    for name, source in sources.items():
        Path(name).write_text(source)
    config = load_config("dqn", ["net.layers=lab.nets:wide"])
    directories = [TrialSpec.from_config(Path(), config).directory.path]
    for name, source in sources.items():
        Path(name).write_text(f"{source}\nEDITED = True")
        directories.append(TrialSpec.from_config(Path(), config).directory.path)
    assert len(set(directories[:4])) == 4 and directories[3] == directories[4]
