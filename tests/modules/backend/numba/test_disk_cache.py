"""A failure of the disk cache never stops a run."""

import errno
from unittest.mock import Mock

import pytest
from numba.core.caching import CacheImpl, IndexDataCacheFile

from inferl.modules.backend.numba import compiler


@pytest.fixture
def run_negate(user_project, negate, monkeypatch):
    """Return a function that runs a kernel, and returns whether it missed the disk cache."""
    uncached_builder = compiler._build_dispatcher.__wrapped__  # without the in-process cache
    monkeypatch.setattr(compiler, "_build_dispatcher", uncached_builder)

    def run_kernel():
        result, was_compiled = user_project.run_kernel(negate, 3)
        assert result == -3
        return was_compiled

    return run_kernel


def test_kernel_compiles_without_writable_cache_directory(run_negate, monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert run_negate()


def test_cache_write_error_logs_warning(run_negate, monkeypatch, caplog):
    error = OSError(errno.ENOSPC, "No space left on device")
    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", Mock(side_effect=error))
    assert run_negate()
    assert "No space left on device" in caplog.text


def test_corrupt_cache_file_is_replaced(run_negate, tmp_path):
    def flip_middle_bit(data):
        middle = len(data) // 2
        return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]

    assert run_negate()
    for suffix, corrupt_data in [
        ("nbi", lambda data: b""),
        ("nbc", lambda data: data[:100]),
        ("nbc", flip_middle_bit),
    ]:
        (path,) = tmp_path.rglob(f"*.{suffix}")
        path.write_bytes(corrupt_data(path.read_bytes()))
        assert [run_negate(), run_negate()] == [True, False]
