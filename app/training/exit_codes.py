"""Maps each outcome of a command to a message and an exit status."""

import atexit
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from inferl.app.training.signals import (
    ESCALATION_INTERVAL,
    TrainingInterrupted,
    is_sweep_agent_trial,
    terminate_process,
)
from inferl.errors import BadInputError, TrainingError, make_exit_error


def run_with_exit_code(command: Callable[[], object]) -> int:
    """Call `command`, print any expected error, and return the exit status."""
    try:
        with convert_system_exit():
            command()
    except BadInputError as error:
        return _print_outcome(f"error: {error}", 2)
    except TrainingError as error:
        return _print_outcome(f"error: {error}", 1)
    except TrainingInterrupted as stop:
        return _print_outcome(str(stop), 128 + stop.signal)
    except KeyboardInterrupt:
        return _print_outcome("Stopped.", 128 + signal.SIGINT)
    return 0


@contextmanager
def convert_system_exit() -> Iterator[None]:
    """Raise TrainingError if users' code calls `sys.exit`, with any status. Also a decorator."""
    try:
        yield
    except SystemExit as error:
        # Lightning handles a KeyboardInterrupt by calling sys.exit(1).
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise make_exit_error(error) from error


def prepare_process_exit(status: int) -> int:
    """Return `status`, for the process to exit with.

    After a signal, the exit is limited in time, since an environment's threads and child processes
    can block it. A W&B agent's trial is terminated by that signal, and this does not return.
    """
    if status > 128:
        timer = threading.Timer(ESCALATION_INTERVAL, terminate_process, [status - 128])
        timer.daemon = True
        timer.start()
        if is_sweep_agent_trial():
            atexit._run_exitfuncs()
            terminate_process(status - 128)
    return status


def _print_outcome(message: str, status: int) -> int:
    print(f"inferl: {message}", file=sys.stderr, flush=True)
    return status
