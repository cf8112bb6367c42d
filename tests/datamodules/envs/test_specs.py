import pytest

from inferl.datamodules.envs.specs import is_builtin_env
from inferl.datamodules.settings import EnvSettings


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [("CartPole-v1", True), ("inferl/Chain-v0", True), ("toy_envs:ConstantReward-v0", False)],
)
def test_is_builtin_env_detects_user_code(env_id, expected):
    assert is_builtin_env(EnvSettings(env_id)) is expected
