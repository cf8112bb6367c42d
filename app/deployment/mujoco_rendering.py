"""Selects an OpenGL back end with which MuJoCo can render on this machine."""

import importlib
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import gymnasium as gym

from inferl.errors import BadInputError

INSTALL_HINT = (
    "Without a display, MuJoCo needs EGL or OSMesa. On Debian or Ubuntu, run "
    "`apt-get install libegl1 libgl1 libgl1-mesa-dri` or `apt-get install libosmesa6`."
)
PROBE_TIMEOUT_SECONDS = 60
PROBE_SOURCE = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
context.free()
"""


@contextmanager
def select_mujoco_backend(env: gym.Env[Any, Any]) -> Iterator[None]:
    """Make `env` render with a working back end, if it is a MuJoCo environment on Linux.

    MuJoCo's default is GLFW even without a display, and Gymnasium does not detect that it failed.
    """
    mujoco = sys.modules.get("mujoco")
    attributes = vars(env.unwrapped).values()
    has_model = mujoco and any(isinstance(value, mujoco.MjModel) for value in attributes)
    with ExitStack() as stack:
        if mujoco and has_model and sys.platform == "linux":
            backend = _find_backend()
            if not os.environ.get("MUJOCO_GL"):
                stack.enter_context(patch.dict(os.environ, MUJOCO_GL=backend))  # for Gymnasium
                # `mujoco.Renderer` read MUJOCO_GL when it was imported.
                context_class = importlib.import_module(f"mujoco.{backend}").GLContext
                gl_context = sys.modules[mujoco.Renderer.__module__].gl_context
                stack.enter_context(patch.object(gl_context, "GLContext", context_class))
        yield


def _find_backend() -> str:
    """Return the first value of MUJOCO_GL that works, or raise BadInputError."""
    if requested := os.environ.get("MUJOCO_GL"):
        candidates = [requested]
    elif os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        candidates = ["glfw", "egl", "osmesa"]
    else:
        candidates = ["egl", "osmesa"]
    for backend in candidates:
        if _can_render(backend):
            return backend
    advice = " Unset MUJOCO_GL to try every back end." if requested else ""
    raise BadInputError(
        f"video: MuJoCo cannot render with MUJOCO_GL={' or '.join(candidates)}.{advice} "
        f"{INSTALL_HINT}"
    )


def _can_render(backend: str) -> bool:
    """Try `backend` in a subprocess: a failure may crash, and PyOpenGL loads one platform only."""
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-c", PROBE_SOURCE],
            env=os.environ | {"MUJOCO_GL": backend},
            capture_output=True,
            timeout=PROBE_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False
    return process.returncode == 0
