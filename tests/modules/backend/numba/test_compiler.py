"""The cache key covers everything that affects a kernel, so a cached kernel is never stale."""

import os
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numba
import numpy as np
import pytest
from numba.core.registry import cpu_target
from support.helpers import ROOT, make_backend

from inferl.modules.backend import convolution, linear_system, ops
from inferl.modules.backend.numba import compiler
from inferl.modules.backend.numba import convolution as numba_convolution
from inferl.modules.backend.numba import linear as numba_linear
from inferl.modules.backend.numba import linear_system as numba_linear_system

KERNEL_SOURCE = """
from typing import NamedTuple

import user_constants
from user_constants import IMPORTED, TABLE, helper, make_closure

closure = make_closure()

@portable
class Scaler(NamedTuple):
    unused: bool = False

    def scale_value(self, x):
        return user_constants.IN_METHOD * x

@portable
def get_constants(scaler):
    return IMPORTED, user_constants.ATTRIBUTE, TABLE[1], helper(), closure(), scaler.scale_value(1)
"""
CONSTANTS_SOURCE = """
import os
import numpy as np

IMPORTED, ATTRIBUTE, ENTRY, IN_HELPER, IN_CLOSURE, IN_METHOD = map(int, os.environ["DIGITS"])
TABLE = np.array([0, ENTRY])

@portable
def helper():
    return IN_HELPER

def make_closure(value=IN_CLOSURE):
    return portable(lambda: value)
"""


@pytest.fixture
def import_with_constants(user_project, monkeypatch):
    """Return a function that imports `KERNEL_SOURCE` with one digit for each of six constants."""
    user_project.write_module("user_kernel", KERNEL_SOURCE)
    user_project.write_module("user_constants", CONSTANTS_SOURCE)

    def import_module(digits):
        monkeypatch.setenv("DIGITS", digits)
        return user_project.import_module("user_kernel")

    return import_module


def test_cache_key_covers_globals_and_closures(import_with_constants, get_cache_key):
    def compute_key(digits):
        module = import_with_constants(digits)
        return get_cache_key(module.get_constants, module.Scaler())

    variants = ["0" * index + "1" + "0" * (5 - index) for index in range(6)]
    assert len({compute_key(digits) for digits in ["000000", *variants]}) == 7
    assert compute_key("000000") == compute_key("000000")


def test_cache_key_covers_cpu_and_numba_version(negate, get_cache_key, monkeypatch):
    codegen = cpu_target.target_context.codegen()
    triple, name, features = codegen.magic_tuple()
    keys = {get_cache_key(negate, 1)}
    for cpu in [(triple, "other", features), (triple, name, "+other")]:
        monkeypatch.setattr(codegen, "magic_tuple", Mock(return_value=cpu))
        keys.add(get_cache_key(negate, 1))
    monkeypatch.setattr(numba, "__version__", "0.0.0")
    assert len({*keys, get_cache_key(negate, 1)}) == 4


@pytest.mark.parametrize(
    ("primitive", "module"),
    [
        (ops.apply_linear, numba_linear),
        (convolution.convolve, numba_convolution),
        (linear_system.solve_gram_system, numba_linear_system),
    ],
)
def test_cache_key_covers_primitive_implementation(primitive, module, get_cache_key, monkeypatch):
    # No kernel is compiled, so the compiled functions of other tests need not be invalidated.
    monkeypatch.setattr(compiler, "_invalidate_changed_functions", Mock())
    original_key = get_cache_key(primitive)
    monkeypatch.setattr(module, "allocate_matrix", None)
    assert get_cache_key(primitive) != original_key


def test_kernel_uses_constants_changed_in_process_or_at_import(user_project, import_with_constants):
    def run_kernel(module):
        constants, was_compiled = user_project.run_kernel(module.get_constants, module.Scaler())
        return "".join(map(str, constants)), was_compiled

    module = import_with_constants("123456")
    assert run_kernel(module) == ("123456", True)
    module.user_constants.IN_HELPER = module.user_constants.IN_METHOD = module.TABLE[1] = 9
    assert run_kernel(module) == ("129959", True)
    assert run_kernel(import_with_constants("123456")) == ("123456", False)


def test_kernel_is_reused_until_callee_source_changes(user_project):
    header = "@portable\ndef scale(x):\n    return"
    user_project.write_module("user_caller", f"import user_callee\n{header} user_callee.scale(x)\n")

    def run_kernel(factor):
        user_project.write_module("user_callee", f"{header} {factor} * x\n")
        return user_project.run_kernel(user_project.import_module("user_caller").scale, 1.0)

    assert [run_kernel(2), run_kernel(2), run_kernel(3)] == [(2, True), (2, False), (3, True)]


def test_kernel_uses_separate_cache_file_per_signature(negate, tmp_path):
    backend = make_backend("compiled")
    for dtype in (np.int8, np.float32, np.int8, np.float32):
        result = backend.call(negate, np.ones(1, dtype))
        assert (result.dtype, result[0]) == (dtype, -1)
    assert len(list(tmp_path.rglob("*.nbi"))) == len(list(tmp_path.rglob("*.1.nbc"))) == 2


def test_package_edit_after_import_leaves_no_stale_kernel(tmp_path):
    shutil.copytree(
        ROOT / "src/inferl", tmp_path / "inferl", ignore=shutil.ignore_patterns("*.nb?")
    )
    source = (
        "from inferl.modules.backend.portable import portable\n"
        "@portable\ndef get_version(x): return "
    )
    (tmp_path / "inferl/modules/version.py").write_text(f"{source}1")
    script = f"""
import pathlib
from inferl.modules import version
pathlib.Path(version.__file__).write_text({source + "22"!r})
from inferl.modules.backend.numba.compiler import compile_kernel
kernel = compile_kernel(version.get_version, (0,))
print(kernel((0,)), len(kernel.stats.cache_hits))
"""
    command = [sys.executable, "-c", script]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    outputs = [
        subprocess.check_output(command, env=environment, text=True).split() for _ in range(3)
    ]
    assert outputs == [["1", "0"], ["22", "0"], ["22", "1"]]
