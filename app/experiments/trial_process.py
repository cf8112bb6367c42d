"""Starts each trial from a fork server that has imported torch, which takes milliseconds."""

import multiprocessing
import os
import signal
import sys
import threading
from multiprocessing import forkserver, resource_tracker, spawn
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any
from unittest.mock import patch

from inferl.app.experiments.trial import TrialSpec, run_trial
from inferl.app.training.exit_codes import prepare_process_exit, run_with_exit_code
from inferl.app.training.signals import block_stop_signals
from inferl.app.training.subprocess_environment import build_subprocess_environment

PRELOADED_MODULES = [
    "inferl.app.experiments.forkserver_setup",
    "inferl.app.training.run",
    "numba",
    "wandb",
]
# Variables that are read when Python starts or when the preloaded modules are imported.
IMPORT_TIME_VARIABLE_PREFIXES = (
    *("PYTHON", "LD_", "XDG_", "NUMBA_", "CUDA_", "TORCH_"),
    *("OMP_", "MKL_", "OPENBLAS_"),
)
# A library that asks for a GPU on import must not initialize CUDA, which a fork cannot inherit.
SERVER_VARIABLES = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}

_get_preparation_data = spawn.get_preparation_data


class _TrialServer(forkserver.ForkServer):
    """Separate from multiprocessing's fork server, which the caller may be using."""

    def __init__(self) -> None:
        super().__init__()
        self.set_forkserver_preload(PRELOADED_MODULES)
        self._import_time_variables: dict[str, str] = {}

    def stop_if_outdated(self) -> None:
        variables = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(IMPORT_TIME_VARIABLE_PREFIXES)
        }
        if variables != self._import_time_variables:
            self._stop()  # type: ignore[attr-defined]
            self._import_time_variables = variables


_server = _TrialServer()
_start_lock = threading.Lock()


def start_trial_process(trial: TrialSpec, variables: dict[str, str]) -> BaseProcess:
    """Run `trial` in the caller's directory, with its `sys.path`, `os.environ` and `variables`."""
    arguments = trial.serialize(), trial.log_path, {**os.environ, **variables}
    process = multiprocessing.get_context("forkserver").Process(target=_run_process, args=arguments)
    with (
        _start_lock,
        patch.object(spawn, "get_preparation_data", _get_preparation_data_without_main),
        patch.object(forkserver, "connect_to_new_process", _server.connect_to_new_process),
    ):
        _server.stop_if_outdated()
        with patch.dict(os.environ, build_subprocess_environment() | SERVER_VARIABLES):
            resource_tracker.ensure_running()  # first, since starting it unblocks signals
            # The server reports the trials' exits, so it must outlive a signal to the whole job.
            with block_stop_signals():
                _server.ensure_running()
        process.start()
    return process


def _get_preparation_data_without_main(name: str) -> dict[str, Any]:
    """Keep the child from running the caller's script, which may have no `__main__` guard."""
    data = _get_preparation_data(name)
    data["sys_path"] = list(map(os.path.abspath, sys.path))
    return {key: value for key, value in data.items() if not key.startswith("init_main")}


def _run_process(serialized_trial: bytes, log_path: Path, variables: dict[str, str]) -> None:
    with log_path.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.clear()
    os.environ.update(variables)
    os.environ.pop("WANDB_RUN_ID", None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until training starts, there is nothing to save
    threading.Thread(target=_terminate_on_parent_exit, daemon=True).start()
    # Deserializing imports users' modules, which need the variables and may print.
    exit_code = run_with_exit_code(lambda: run_trial(TrialSpec.deserialize(serialized_trial)))
    sys.exit(prepare_process_exit(exit_code))


def _terminate_on_parent_exit() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
