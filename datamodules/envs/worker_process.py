"""A forked worker process that forwards its exceptions and cannot outlive its parent."""

import ctypes
import logging
import multiprocessing
import os
import pickle
import select
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import psutil
from threadpoolctl import threadpool_limits

from inferl.errors import TrainingError, make_exit_error

log = logging.getLogger("inferl")

EXIT_TIMEOUT_SECONDS = 30.0
ABORT_TIMEOUT_SECONDS = 5.0
LIVENESS_INTERVAL_MILLISECONDS = 200
PR_SET_PDEATHSIG = 1
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class WorkerTraceback(Exception):
    """The cause of a forwarded exception. Its message is the traceback in the worker."""


class Channel:
    """One end of a duplex pipe. `Connection.send` would move tensors into shared memory."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def send(self, message: Any) -> None:
        self.connection.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def receive(self) -> Any:
        return pickle.loads(self.connection.recv_bytes())


class Worker:
    """Runs `target(channel)` in a fork, and sends its return value as the last message.

    The worker ignores SIGINT and SIGTERM, so that the parent can save when its entire process group
    is signalled. It may start child processes. Create and close it in the same thread: Linux kills
    it when that thread ends.
    """

    def __init__(self, target: Callable[[Channel], Any]) -> None:
        parent_end, worker_end = multiprocessing.Pipe()
        self._channel = Channel(parent_end)
        self._poller = select.poll()
        self._poller.register(parent_end, select.POLLIN)
        self._deadline: float | None = None
        self._process = multiprocessing.get_context("fork").Process(
            target=_run_worker, args=(target, Channel(worker_end), os.getpid()), daemon=False
        )
        # multiprocessing.Pool's processes are daemonic, and so may not start processes that could
        # be orphaned. This worker cannot be.
        parent = multiprocessing.current_process()
        was_daemonic = parent.daemon
        parent.daemon = False
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*is multi-threaded", DeprecationWarning)
                self._process.start()
        finally:
            parent.daemon = was_daemonic
            worker_end.close()

    def send(self, message: Any) -> None:
        with suppress(ConnectionError):  # `receive` reports why the worker has exited
            self._channel.send(message)

    def receive(self) -> Any:
        """Return the worker's next message, or raise the exception that ended it.

        After `start_close`, return None if no message arrives before the timeout.

        Raises:
            TrainingError: The worker died, or called `sys.exit`.
        """
        try:
            # The worker's children inherit the pipe, so its death need not cause an EOF.
            while not self._poller.poll(LIVENESS_INTERVAL_MILLISECONDS):
                if not self._process.is_alive() and not self._poller.poll(0):
                    raise EOFError
                if self._deadline is not None and time.monotonic() > self._deadline:
                    return None
            message = self._channel.receive()
        except (EOFError, OSError):
            self._process.join(1)
            raise TrainingError(
                f"An environment's process died with exit code {self._process.exitcode}. "
                "The last checkpoint is kept."
            ) from None
        if isinstance(message, _Failure):
            self.start_close()
            raise message.rebuild_exception() from WorkerTraceback(f"\n{message.traceback_text}")
        return message

    def start_close(self, *, abort: bool = False) -> None:
        """Start the timeout for the worker's exit. Only the first call has an effect.

        Args:
            abort: Raise KeyboardInterrupt in the worker, so that its `finally` blocks run.
        """
        if self._deadline is not None:
            return
        timeout = ABORT_TIMEOUT_SECONDS if abort else EXIT_TIMEOUT_SECONDS
        self._deadline = time.monotonic() + timeout
        if abort and self._process.is_alive():
            psutil.Process(self._process.pid).send_signal(signal.SIGUSR2)

    def close(self) -> None:
        """Wait for the worker's exit. After the timeout, kill it and its descendants."""
        self.start_close(abort=True)
        assert self._deadline is not None
        try:
            while self._process.is_alive() and time.monotonic() < self._deadline:
                self._process.join(0.05)
        finally:
            if self._process.is_alive():
                log.warning("Killing an environment's process, which did not exit in time.")
                root = psutil.Process(self._process.pid)
                for process in (*root.children(recursive=True), root):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                self._process.join()
            self._channel.connection.close()


def ignore_abort() -> None:
    """Call this in a worker before cleanup that `start_close(abort=True)` must not interrupt."""
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)


def _run_worker(target: Callable[[Channel], Any], channel: Channel, parent_pid: int) -> None:
    with suppress(KeyboardInterrupt, ConnectionError):  # the parent has aborted the worker
        _exit_with_parent(parent_pid)
        _install_signal_handlers()
        # OpenMP's thread pool does not survive a fork, and a parallel region would deadlock.
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        threadpool_limits(1, "openmp")
        try:
            channel.send(target(channel))
        except BaseException as error:
            channel.send(_Failure.from_exception(error))
    ignore_abort()
    ctypes.CDLL(None).fflush(None)  # multiprocessing exits without flushing C's streams


def _exit_with_parent(parent_pid: int) -> None:
    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(LIVENESS_INTERVAL_MILLISECONDS / 1000)
        os._exit(1)

    if sys.platform == "linux":  # unlike a thread, this works while native code holds the GIL
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent_pid:
            os._exit(1)
    else:
        threading.Thread(target=poll_parent, daemon=True).start()


def _install_signal_handlers() -> None:
    """Ignore stop signals with a no-op handler: children would inherit SIG_IGN across exec."""

    def set_stop_handlers(handler: Any) -> None:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    signal.set_wakeup_fd(-1)  # the descriptor is shared with the parent
    signal.signal(signal.SIGUSR2, signal.default_int_handler)
    set_stop_handlers(lambda *_: None)
    os.register_at_fork(  # blocked, a signal to a new child waits for the default handler
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS),
        after_in_child=lambda: set_stop_handlers(signal.SIG_DFL),
    )


class _Failure(NamedTuple):
    """A serialized exception.

    Attributes:
        pickled: The exception, or None if it does not survive a pickle round trip.
        class_names: The module and qualified name of each class in its MRO.
    """

    pickled: bytes | None
    class_names: list[tuple[str, str]]
    message: str
    traceback_text: str

    @classmethod
    def from_exception(cls, error: BaseException) -> "_Failure":
        traceback_text = "".join(traceback.format_exception(error)).rstrip()
        if isinstance(error, SystemExit):
            error = make_exit_error(error)
        pickled = None
        with suppress(Exception):  # a user's class may fail in any way
            if str(pickle.loads(data := pickle.dumps(error))) == str(error):
                pickled = data
        class_names = [(base.__module__, base.__qualname__) for base in type(error).__mro__]
        return cls(pickled, class_names, str(error), traceback_text)

    def rebuild_exception(self) -> BaseException:
        error: BaseException
        if self.pickled:
            with suppress(Exception):  # its module may be importable only in the worker
                error = pickle.loads(self.pickled)
                return error
        class_by_name = {(cls.__module__, cls.__qualname__): cls for cls in _walk_subclasses()}
        for error_class in filter(None, map(class_by_name.get, self.class_names)):
            with suppress(Exception):  # `__new__` or `__str__` may need more than the message
                error = error_class.__new__(error_class)
                error.args = (self.message,)
                str(error)
                return error
        return BaseException(self.message)


def _walk_subclasses(base: type[BaseException] = BaseException) -> Iterator[type[BaseException]]:
    for subclass in type.__subclasses__(base):
        yield subclass
        yield from _walk_subclasses(subclass)
