"""Imports the large libraries with garbage collection disabled.

They create a million objects that live as long as the process. Scanning those repeatedly would slow
down start-up, compilation and exit.
"""

import atexit
import ctypes
import gc
import importlib
import os
import platform

from inferl.gc_control import disable_gc


def _discard_c_stderr() -> None:
    """Point C's `stderr` stream at the null device. Descriptor 2 and `sys.stderr` still work."""
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    if stream := libc.fopen(os.devnull.encode(), b"w"):
        ctypes.c_void_p.in_dll(libc, "stderr").value = stream


with disable_gc():
    # The last is Numba's BLAS. `limit_threads` affects only the libraries that are already loaded.
    for _name in ("pytorch_lightning", "torchrl.data", "scipy.linalg.cython_blas"):
        importlib.import_module(_name)
    gc.freeze()
# Frozen objects are never freed, which nanobind extensions (Triton, ALE) report as leaks at exit.
# Unfreezing prevents that too, but adds 2 s of garbage collection.
atexit.register(_discard_c_stderr if platform.libc_ver()[0] == "glibc" else gc.unfreeze)
