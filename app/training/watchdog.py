"""The timer that limits how long a process may hang after SIGINT or SIGTERM.

It runs as a script in a separate process, because no Python code runs in a process whose C code
holds the GIL. Standard input carries one-byte messages: the signal numbers that CPython's C-level
handler writes to the wakeup descriptor, and the constants below. Standard output carries one-byte
commands for `signals.SignalHandler`: the first signal's number, INTERRUPT and EXIT.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

# Messages and commands. Signal numbers are below 128.
PROGRESS, PAUSE, RESUME, INTERRUPT, EXIT = range(128, 133)
# After the timeout, these are sent one interval apart. SIGKILL follows one interval after the last.
ESCALATION = (INTERRUPT, INTERRUPT, EXIT)


def supervise_process(
    timeout: float, interval: float, notice: str, process_id: int, *worker_ids: int
) -> None:
    """Escalate once `timeout` seconds pass without progress after a stop signal.

    Args:
        timeout: Seconds until the first command of ESCALATION.
        interval: Seconds between the later commands.
        notice: Written to standard error on the first signal.
        process_id: The supervised process, which is this one's parent.
        worker_ids: Its other ranks. They are killed with the first command, which releases the
            parent from a collective operation.
    """
    stop_signal = interrupt_count = pause_depth = stage = 0
    deadline = 0.0
    while True:
        is_armed = stop_signal and not pause_depth
        remaining = max(deadline - time.monotonic(), 0) if is_armed else None
        if select.select([0], [], [], remaining)[0]:
            if not (data := os.read(0, 1)):
                return
            message = data[0]
            pause_depth += (message == PAUSE) - (message == RESUME)
            interrupt_count += message == signal.SIGINT
            if not stop_signal and message in (signal.SIGINT, signal.SIGTERM):
                stop_signal = message
                with suppress(OSError):
                    os.write(2, notice.encode())
                os.write(1, data)
            elif message == signal.SIGINT and interrupt_count == 2:
                timeout = interval  # the handler raises by itself, unless C code blocks it
            elif message not in (PROGRESS, RESUME):
                continue
            deadline = time.monotonic() + (interval if stage else timeout)
        elif os.getppid() != process_id:
            return
        elif stage < len(ESCALATION):
            os.write(1, bytes([ESCALATION[stage]]))
            for worker_id in () if stage else worker_ids:
                with suppress(ProcessLookupError):
                    os.kill(worker_id, signal.SIGKILL)
            stage += 1
            deadline = time.monotonic() + interval
        else:
            with suppress(OSError):
                os.write(2, b"inferl: Killed: C code holds the GIL. The last checkpoint is kept.\n")
            os.kill(process_id, signal.SIGKILL)
            return


if __name__ == "__main__":
    with suppress(BrokenPipeError):  # the parent has exited
        supervise_process(
            float(sys.argv[1]), float(sys.argv[2]), sys.argv[3], *map(int, sys.argv[4:])
        )
