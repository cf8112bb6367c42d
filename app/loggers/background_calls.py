"""Runs calls in a daemon thread, so that neither an error nor a hang in one stops training."""

import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from inferl.app.training.signals import SignalHandler

POLL_INTERVAL_SECONDS = 0.05


class BackgroundCalls:
    """Runs submitted calls in order, and skips all of them after the first failure.

    Args:
        signal_handler: A signal shortens `wait_for_calls`.
        on_failure: Called once, with a description of the first failure.
    """

    def __init__(self, signal_handler: SignalHandler, on_failure: Callable[[str], None]) -> None:
        self.has_failed = False
        self._signal_handler = signal_handler
        self._on_failure = on_failure
        self._completed_count = 0
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        threading.Thread(target=self._execute_calls, daemon=True).start()

    def submit_call(self, function: Callable[..., None], *arguments: Any) -> None:
        self._queue.put(partial(self._call_unless_failed, function, *arguments))

    def wait_for_calls(self, timeout: float, signal_timeout: float) -> bool:
        """Return whether all submitted calls completed.

        Args:
            timeout: Seconds to wait for each call.
            signal_timeout: Seconds to wait for all calls together, from a signal on.
        """
        completed = threading.Event()
        self._queue.put(completed.set)
        call_count = self._completed_count
        deadline = time.monotonic() + timeout
        signal_deadline = None
        with self._signal_handler.pause_timeout():
            while not completed.wait(POLL_INTERVAL_SECONDS):
                now = time.monotonic()
                if call_count != (call_count := self._completed_count):
                    deadline = now + timeout
                if self._signal_handler.signal:
                    deadline = signal_deadline = signal_deadline or now + signal_timeout
                if now >= deadline:
                    return False
        return True

    def report_failure(self, reason: str) -> None:
        if not self.has_failed:
            self.has_failed = True
            self._on_failure(reason)

    def stop_thread(self) -> None:
        self._queue.put(None)

    def _call_unless_failed(self, function: Callable[..., None], *arguments: Any) -> None:
        try:
            if not self.has_failed:
                function(*arguments)
        except BaseException as error:  # W&B raises errors of many types, and SystemExit
            self.report_failure(f"{type(error).__name__}: {str(error).rstrip('.')}")

    def _execute_calls(self) -> None:
        while call := self._queue.get():
            call()
            self._completed_count += 1
