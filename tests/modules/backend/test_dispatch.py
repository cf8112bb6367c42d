import subprocess
import sys

from support.helpers import build_environment

LAZY_IMPORT_SCRIPT = """
import sys

import numpy as np
import torch

import inferl.modules.actor_critic
import inferl.modules.dqn
from inferl.modules.backend import ops
from inferl.modules.backend.dispatch import Backend

for compiled in (False, True):
    backend = Backend(torch.device("cpu"), torch.float64, compiled=compiled)
    result = backend.call(ops.absolute, backend.as_float_array(np.array([-3.0])))
    imported = {"numba", "llvmlite", "inferl.modules.backend.numba"} & set(sys.modules)
    print(result.item(), len(imported))
"""


def test_numba_is_imported_only_by_numba_backend():
    command = [sys.executable, "-c", LAZY_IMPORT_SCRIPT]
    output = subprocess.check_output(command, env=build_environment(), text=True)
    assert output.splitlines() == ["3.0 0", "3.0 3"]
