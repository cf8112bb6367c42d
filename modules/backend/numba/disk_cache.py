"""Numba's disk cache, with unreadable files treated as misses and write errors as warnings."""

import hashlib
import logging
import pickle
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import filelock
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.event import trigger_event
from numba.core.serialize import dumps

log = logging.getLogger("inferl")

LOCK_TIMEOUT_SECONDS = 120


class _ChecksumSerializer(CompileResultCacheImpl):
    """Verifies a checksum before loading machine code, because corrupt code crashes the process."""

    def reduce(self, compile_result: Any) -> tuple[bytes, bytes]:
        data = dumps(super().reduce(compile_result))
        return hashlib.sha256(data).digest(), data

    def rebuild(self, target_context: Any, payload: tuple[bytes, bytes]) -> Any:
        checksum, data = payload
        if hashlib.sha256(data).digest() != checksum:
            raise ValueError("The cached kernel does not match its checksum.")
        return super().rebuild(target_context, pickle.loads(data))


class KernelCache(FunctionCache):
    """The cache of one kernel. The file name identifies the code, the signature and the CPU."""

    _impl_class = _ChecksumSerializer

    def acquire_lock(self, kernel_name: str) -> AbstractContextManager[object]:
        """Make ranks and trials that need one kernel wait for the first to compile it.

        After `LOCK_TIMEOUT_SECONDS`, this raises `filelock.Timeout`, which is an OSError.
        """
        # Waiting counts as compiling for listeners, such as the one that pauses the stop timeout.
        lock = filelock.FileLock(Path(self.cache_path, f"{kernel_name}.lock"))
        try:
            return lock.acquire(blocking=False)
        except filelock.Timeout:
            with trigger_event("numba:compile"):
                return lock.acquire(timeout=LOCK_TIMEOUT_SECONDS)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # unpickling corrupt data can raise any exception
            with suppress(OSError):
                self.flush()  # saving reads the index, so replace it with an empty one
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        try:
            super().save_overload(signature, compile_result)
        except Exception as error:  # an OSError, or a corrupt index that could not be replaced
            _warn_once(self.cache_path, getattr(error, "strerror", None) or str(error))


@cache
def _warn_once(directory: str, reason: str) -> None:
    log.warning(
        f"Cannot write compiled code to {directory} ({reason}), so later runs compile it again. "
        "Set NUMBA_CACHE_DIR to use another directory."
    )
