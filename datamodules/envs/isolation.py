"""Runs auxiliary environments so that they cannot change the state that training depends on.

A user's environment may keep state in its module or class, which only another process isolates.
Built-in environments keep none, and run in this process.
"""

import functools
import logging
import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import psutil

from inferl.datamodules.envs.specs import is_builtin_env
from inferl.datamodules.envs.worker_process import Channel, Worker
from inferl.datamodules.settings import EnvSettings
from inferl.importing import is_user_file

log = logging.getLogger("inferl")

type Callback = Callable[[Any], Any]


def run_isolated[Result](settings: EnvSettings, function: Callable[[], Result]) -> Result:
    """Return `function()`, which makes an environment from `settings`. The result is pickled."""
    return run_isolated_with_callback(settings, lambda _: function(), lambda _: None)


def run_isolated_with_callback[Result](
    settings: EnvSettings, function: Callable[[Callback], Result], callback: Callback
) -> Result:
    """Return `function(callback)`, where `callback` runs in this process and may use its GPU."""
    if not settings.isolate or is_builtin_env(settings):
        return function(callback)
    if not (reason := _find_unsafe_fork_reason()):
        try:
            return _run_forked(function, callback)
        except Exception as error:
            if not re.search("CUDA error|CUDA in forked subprocess|fork-based", str(error)):
                raise
            reason = "it uses CUDA"
    _warn_not_isolated(settings.id, reason)
    return function(callback)


def _run_forked[Result](function: Callable[[Callback], Result], callback: Callback) -> Result:
    def run_function(channel: Channel) -> tuple[bool, Result]:
        def call_parent(argument: Any) -> Any:
            channel.send((False, argument))
            return channel.receive()

        _reopen_input_files()
        try:
            return True, function(call_parent)
        finally:  # a simulator that a module keeps for later instances would be orphaned
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.terminate()

    value: Result
    with closing(Worker(run_function)) as worker:
        while True:
            is_result, value = worker.receive()
            if is_result:
                worker.start_close()
                return value
            worker.send(callback(value))


def _reopen_input_files() -> None:
    """Reopen read-only files: a fork shares file offsets, so its reads would move the parent's."""
    for file in psutil.Process().open_files():
        if getattr(file, "mode", None) == "r" and os.access(file.path, os.R_OK):  # Linux only
            with open(file.path, "rb", buffering=0) as copy:
                copy.seek(file.position)
                os.dup2(copy.fileno(), file.fd, inheritable=False)


def _find_unsafe_fork_reason() -> str | None:
    """Return why forking is unsafe, or None.

    A fork has only the calling thread, and would deadlock waiting for any other.
    """
    if not hasattr(os, "fork"):
        return "this platform has no fork"
    if "jax" in sys.modules:
        return "JAX is loaded"
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        target = getattr(thread, "_target", None) or thread.run
        module_name = getattr(target, "__module__", "")
        is_pool = thread.name.startswith("ThreadPool") or module_name == "multiprocessing.pool"
        if is_pool or is_user_file(getattr(sys.modules.get(module_name), "__file__", None)):
            return "it may depend on running threads"
    return None


@functools.cache
def _warn_not_isolated(env_id: str, reason: str) -> None:
    log.warning(
        "%s is evaluated without a separate process, because %s. Evaluation can change state "
        "that it keeps in a module or class. env.isolate=false hides this warning.",
        env_id,
        reason,
    )
