import os
import subprocess
import sys

from support.helpers import build_environment


def test_mujoco_warnings_reach_stderr_and_no_file():
    script = """
import sys
from inferl.datamodules.envs.factory import make_env
from inferl.datamodules.settings import EnvSettings
env = make_env(EnvSettings("HalfCheetah-v5"))
env.reset(seed=0)
print("constructed", file=sys.stderr)
env.unwrapped.data.qvel[0] = float("nan")
env.step(env.action_space.sample())
"""
    result = subprocess.run(
        [sys.executable, "-c", script], env=build_environment(), capture_output=True, text=True
    )
    assert result.returncode == 0
    assert result.stderr.startswith("constructed\nMuJoCo: Nan, Inf or huge value in QVEL")
    assert not os.listdir()
