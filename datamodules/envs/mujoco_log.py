"""Sends MuJoCo's warnings to the logger. Its default handler appends to ./MUJOCO_LOG.TXT."""

import functools
import logging
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

log = logging.getLogger("inferl")

# Gymnasium's HalfCheetah model causes this warning, so users cannot act on it.
IGNORED_WARNING = "compiler attribute 'settotalmass' is deprecated"


@functools.cache
def redirect_mujoco_warnings() -> None:
    """Install the handler now, or when mujoco is imported, which a constructor may do."""
    if mujoco := sys.modules.get("mujoco"):
        _install_handler(mujoco)
    else:
        sys.meta_path.insert(0, _MujocoFinder())


def _install_handler(mujoco: ModuleType) -> None:
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_log_warning)


def _log_warning(message: str) -> None:
    if IGNORED_WARNING not in message:
        log.warning("MuJoCo: %s", message.strip())


class _MujocoLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _install_handler(module)


class _MujocoFinder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "mujoco" else None
        if spec is None or spec.origin is None:
            return None
        spec.loader = _MujocoLoader(name, spec.origin)
        return spec
