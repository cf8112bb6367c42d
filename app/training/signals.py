"""Turns SIGTERM and Ctrl-C into a request to save and stop, and ends a process that then hangs."""

import ctypes
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn, Self

from inferl.app.training import watchdog

if TYPE_CHECKING:
    from pytorch_lightning import Trainer

SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Seconds without progress after a signal. With three escalation intervals, it is below the 30 s
# after which SLURM, torchrun and W&B agents send SIGKILL.
STOP_TIMEOUT = 15.0
ESCALATION_INTERVAL = 3.0
PROGRESS_POLL_INTERVAL = 0.2


class TrainingInterrupted(KeyboardInterrupt):
    """A signal stopped the run. Like Ctrl-C, it ends a user's loop of runs."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal = signal_number


class SignalHandler:
    """Records a signal. Saving must wait until every rank is between training steps."""

    def __init__(self, signal_numbers: Sequence[int] = SIGNALS) -> None:
        self.signal = 0
        self.timed_out = False
        self._signal_numbers = signal_numbers
        self._interrupted = False
        self._is_interruptible = False
        self._pause_depth = 0
        self._watchdog_descriptor: int | None = None
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self.install_handlers()
        return self

    def __exit__(self, *_: Any) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def install_handlers(self) -> None:
        if _is_main_thread():  # other threads cannot install handlers
            for number in self._signal_numbers:
                self._previous_handlers.setdefault(
                    number, signal.signal(number, self._handle_signal)
                )

    @contextmanager
    def enforce_timeout(
        self,
        timeout: float,
        notice: str = "",
        get_progress: Callable[[], object] = lambda: None,
        worker_ids: Sequence[int] = (),
    ) -> Iterator[None]:
        """Raise TrainingInterrupted if the block stalls for `timeout` seconds after a signal.

        If C code prevents the exception, or the block catches it, the process ends within three
        escalation intervals.

        Args:
            timeout: Seconds, not counting those inside `pause_timeout`.
            notice: Written to standard error on the first signal.
            get_progress: Polled from another thread. A new value restarts the timeout.
            worker_ids: Child processes to kill at the timeout.
        """
        if not _is_main_thread():
            yield
            return
        arguments = (timeout, ESCALATION_INTERVAL, notice, os.getpid(), *worker_ids)
        command = [sys.executable, "-I", "-S", watchdog.__file__, *map(str, arguments)]
        with ExitStack() as stack:
            # Both inherit the mask, so they outlive a signal to every process of the job.
            with block_stop_signals():
                process = stack.enter_context(
                    subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                )
                assert process.stdin is not None and process.stdout is not None
                thread = threading.Thread(
                    target=self._execute_commands,
                    args=(process.stdout.fileno(), get_progress),
                    daemon=True,
                )
                thread.start()
                stack.callback(setattr, self, "_watchdog_descriptor", None)
                stack.callback(thread.join)
                stack.callback(process.kill)
                self._watchdog_descriptor = process.stdin.fileno()
                stack.enter_context(_forward_signals(self._watchdog_descriptor))
            yield

    @contextmanager
    def pause_timeout(self) -> Iterator[None]:
        """Exempt the block from the timeout, which restarts after it."""
        self._send_message(watchdog.PAUSE)
        self._pause_depth += 1
        try:
            yield
        finally:
            self._pause_depth -= 1
            self._send_message(watchdog.RESUME)

    @contextmanager
    def pause_timeout_during_compilation(self) -> Iterator[None]:
        """Exempt every Numba compilation in the block from the timeout."""
        from numba.core import event

        pause_timeout = self.pause_timeout
        pauses: list[ExitStack] = []  # compilations nest

        class CompilationListener(event.Listener):
            def on_start(self, _: event.Event) -> None:
                pauses.append(ExitStack())
                pauses[-1].enter_context(pause_timeout())

            def on_end(self, _: event.Event) -> None:
                pauses.pop().close()

        with event.install_listener("numba:compile", CompilationListener()):
            yield

    @contextmanager
    def raise_on_signal(self) -> Iterator[None]:
        """Raise TrainingInterrupted on the first signal, in a block that can be repeated."""
        self._is_interruptible = True
        try:
            if self.signal:
                raise TrainingInterrupted(self.signal, "Stopped.")
            yield
        finally:
            self._is_interruptible = False

    def make_timeout_error(self) -> TrainingInterrupted:
        message = "Stopped: no progress after the signal. The last checkpoint is kept."
        return TrainingInterrupted(self.signal, message)

    def _handle_signal(self, number: int, _: Any) -> None:
        is_first = not self.signal
        self.signal = self.signal or number
        if self.timed_out and not self._pause_depth:
            raise self.make_timeout_error()
        if number == signal.SIGINT:
            if self._interrupted:  # a second Ctrl-C does not wait for the timeout
                raise TrainingInterrupted(number, "Stopped without saving.")
            self._interrupted = True
        if is_first and self._is_interruptible and not self._pause_depth:
            raise TrainingInterrupted(number, "Stopped.")

    def _send_message(self, message: int) -> None:
        if self._watchdog_descriptor is not None:
            with suppress(OSError):  # training does not depend on the watchdog
                os.write(self._watchdog_descriptor, bytes([message]))

    def _execute_commands(self, descriptor: int, get_progress: Callable[[], object]) -> None:
        """Run in a thread until the watchdog exits. It sleeps until the first signal."""
        poller = select.poll()  # select.select rejects descriptors from 1024 up
        poller.register(descriptor, select.POLLIN)
        if not (data := os.read(descriptor, 1)):
            return
        number, progress = data[0], get_progress()
        while True:
            if not poller.poll(1000 * PROGRESS_POLL_INTERVAL):
                if progress != (progress := get_progress()):
                    self._send_message(watchdog.PROGRESS)
            elif not (data := os.read(descriptor, 1)):
                return
            elif data[0] == watchdog.INTERRUPT:
                self.signal = self.signal or number
                self.timed_out = True
                signal.pthread_kill(threading.main_thread().ident or 0, number)
            # An interactive session can hold more unsaved state than the run does.
            elif number == signal.SIGINT and hasattr(sys, "ps1"):
                self._send_message(watchdog.PAUSE)
            else:
                with suppress(OSError):
                    os.write(2, f"inferl: {self.make_timeout_error()}\n".encode())
                terminate_process(number)


def get_stop_notice() -> str:
    return (
        f"\ninferl: Signal received: saving and stopping. A run that makes no progress for "
        f"{STOP_TIMEOUT:g} s stops without saving, as it does on a second Ctrl-C.\n"
    )


def is_sweep_agent_trial() -> bool:
    return bool(os.environ.get("WANDB_SWEEP_ID"))


def terminate_process(signal_number: int) -> NoReturn:
    """Exit at once, from any thread, so that a shell reports 128 + `signal_number`.

    A W&B agent counts a positive status as a failed run, but not termination by a signal.
    """
    if is_sweep_agent_trial():
        ctypes.CDLL(None).signal(signal_number, None)  # signal.signal needs the main thread
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal_number])
        signal.raise_signal(signal_number)
    os._exit(128 + signal_number)


def disable_lightning_handlers(trainer: "Trainer") -> None:
    """Lightning's SIGTERM handler exits with status 0 on one rank, and hangs on several."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


@contextmanager
def block_stop_signals() -> Iterator[None]:
    """Defer SIGINT and SIGTERM. Threads and processes started in the block keep them blocked."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


_wakeup_descriptors: list[int] = []


@contextmanager
def _forward_signals(descriptor: int) -> Iterator[None]:
    """Have CPython's C-level handler write each signal's number to `descriptor`."""
    os.set_blocking(descriptor, False)
    previous_descriptor = signal.set_wakeup_fd(descriptor, warn_on_full_buffer=False)
    _wakeup_descriptors.append(descriptor)
    try:
        yield
    finally:
        _wakeup_descriptors.pop()
        signal.set_wakeup_fd(previous_descriptor)


def _stop_forwarding_after_fork() -> None:
    """A signal to a forked environment worker must not start its parent's timeout."""
    if _wakeup_descriptors:
        signal.set_wakeup_fd(-1)


os.register_at_fork(after_in_child=_stop_forwarding_after_fork)
