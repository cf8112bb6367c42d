import multiprocessing
import os
import signal
import time
from contextlib import closing

import psutil

from inferl.datamodules.envs.worker_process import Worker


def wait_for_exit(pid):
    deadline = time.monotonic() + 10
    try:
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        pass


def test_worker_close_kills_unresponsive_process(monkeypatch):
    def block_forever(channel):
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        channel.send(os.getpid())
        time.sleep(60)

    monkeypatch.setattr("inferl.datamodules.envs.worker_process.ABORT_TIMEOUT_SECONDS", 0.1)
    with closing(Worker(block_forever)) as worker:
        pid = worker.receive()
    assert not psutil.pid_exists(pid)


def test_worker_of_daemonic_parent_exits_when_parent_is_killed():
    def hold_gil(channel):
        channel.send(os.getpid())
        sum(range(10**10))

    def run_parent():
        sender.send(Worker(hold_gil).receive())
        os.kill(os.getpid(), signal.SIGKILL)

    receiver, sender = multiprocessing.Pipe(duplex=False)
    parent = multiprocessing.get_context("fork").Process(target=run_parent, daemon=True)
    parent.start()
    assert receiver.poll(20)
    wait_for_exit(receiver.recv())
    parent.join()
