import gymnasium as gym
import pytest
from toy_envs import ConstantRewardEnv

from inferl import BadInputError, TrainingError, train


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("WrongTargetShapeDQN", r"targets have the shape \(1,\), not \(64,\)"),
        ("WrongAdvantageShapePPO", r"advantages have the shape \(64, 1\), not \(64,\)"),
        ("UncompilableDQN", r"cannot compile compute_row_max at toy_algorithms.py, line \d+"),
        ("MissingSuperCallDQN", r"must call super\(\)"),
        ("AssignedSettingsDQN", "write `settings: ...`"),
        ("UnannotatedFieldPPO", "must give clip a type"),
        ("WrongSettingsBasePPO", "must extend PPOSettings"),
    ],
)
def test_invalid_algorithm_error_names_cause(name, message):
    with pytest.raises((BadInputError, TrainingError), match=message):
        train("dqn", f"algo.name=toy_algorithms:{name}", "log.progress=false", steps=2048)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.id=modules.tank:Tank-v0", "own modules start with `inferl.`"),
        ("net.layers=absent:layers", "run from its directory"),
        ("algo.name=pg.Mine", "'pg.Mine'.*my_module:MyClass"),
    ],
)
def test_missing_module_error_has_suggestion(override, message):
    with pytest.raises(BadInputError, match=message):
        train("dqn", override)


def test_legacy_gym_api_error_names_cause():
    class LegacyApiEnv(ConstantRewardEnv):
        def step(self, action):
            return super().step(action)[:4]

    gym.register("LegacyApi-v0", LegacyApiEnv, disable_env_checker=True)
    with pytest.raises(TrainingError, match="step must return 5 values"):
        train("dqn", "env.id=LegacyApi-v0")


def test_run_without_updates_logs_warning(caplog, monkeypatch):
    monkeypatch.setattr("inferl.app.training.run.log.propagate", True)
    train("reinforce", "env.id=toy_envs:NoTimeLimit-v0", "net.backend=torch", steps=10)
    assert "Nothing was learnt" in caplog.text and "env.max_episode_steps" in caplog.text
