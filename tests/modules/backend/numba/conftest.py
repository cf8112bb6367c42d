import importlib
import logging
import sys

import numba
import pytest
from support.helpers import make_backend

from inferl.modules.backend.numba import compiler

PORTABLE_IMPORT = "from inferl.modules.backend.portable import portable\n"


class UserProject:
    """A directory of user modules, which are imported as a new process would import them."""

    def __init__(self, directory, caplog):
        self._directory = directory
        self._caplog = caplog
        self._module_names = set()

    def write_module(self, name, source):
        """Write `source` to the module `name`, after an import of `portable`."""
        (self._directory / f"{name}.py").write_text(PORTABLE_IMPORT + source)
        self._module_names.add(name)

    def import_module(self, name):
        self.unload_modules()
        importlib.invalidate_caches()
        return importlib.import_module(name)

    def unload_modules(self):
        for name in self._module_names:
            sys.modules.pop(name, None)

    def run_kernel(self, function, *args):
        """Return the result on a new `Backend`, and whether it logged a compilation."""
        self._caplog.clear()
        result = make_backend("compiled").call(function, *args)
        return result, "Compiling" in self._caplog.text


@pytest.fixture
def user_project(tmp_path, monkeypatch, caplog):
    """Yield a `UserProject` with an empty kernel cache directory."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(logging.getLogger("inferl"), "propagate", True)
    caplog.set_level(logging.INFO, "inferl")
    project = UserProject(tmp_path, caplog)
    yield project
    project.unload_modules()


@pytest.fixture
def negate(user_project):
    """Return a minimal portable function from a user module."""
    user_project.write_module("user_kernel", "@portable\ndef negate(x): return -x\n")
    return user_project.import_module("user_kernel").negate


@pytest.fixture
def get_cache_key(monkeypatch):
    """Return a function that computes a kernel's cache key without compiling it."""
    monkeypatch.setattr(compiler, "_build_dispatcher", lambda function, signature, key: key)
    return lambda function, *args: compiler.compile_kernel(function, args)
