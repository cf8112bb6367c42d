import logging
import os
import sys
from pathlib import Path

import pytest
import torch

# Before anything imports wandb, and inherited by every process that the tests start.
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]
os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")
# pytest adds handlers to a logger that does not propagate, which turns on torch's costly trace log.
logging.getLogger("torch.__trace").propagate = True
torch.set_num_threads(1)  # the test processes already fill the cores


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Importing users' modules appends the working directory, also in fixtures of a wider scope.
    checkout = str(Path(__file__).parents[1])
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry != checkout])
