import os
import sys
from ctypes.util import find_library
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from support.configs import assert_cli_rejects
from support.helpers import SMALL_POLICY_OVERRIDES

from inferl import evaluate, train
from inferl.app.deployment import mujoco_rendering

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="EGL and OSMesa are for Linux")


@pytest.fixture
def run(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    overrides = (
        "env.id=Hopper-v5",
        "env.max_episode_steps=1",
        "env.kwargs={width: 64, height: 64}",
        "net.backend=torch",
    )
    return str(train("ppo", SMALL_POLICY_OVERRIDES["ppo"], overrides, steps=1))


def test_video_needs_no_display(run):
    if not any(map(find_library, ["EGL", "OSMesa"])):
        pytest.skip("needs EGL or OSMesa")
    evaluate(run, episodes=1, video="episode.mp4")
    assert "MUJOCO_GL" not in os.environ
    _, *frames = imageio_ffmpeg.read_frames("episode.mp4")
    assert len(frames) == 2
    assert np.frombuffer(frames[0], np.uint8).std() > 10


def test_missing_backend_names_packages(run, monkeypatch, capsys):
    monkeypatch.setattr(mujoco_rendering, "PROBE_SOURCE", "raise ImportError")
    capsys.readouterr()
    assert_cli_rejects(capsys, ["eval", run, "video=episode.mp4"], "apt-get install libosmesa6")
    assert not Path("episode.mp4").exists()
