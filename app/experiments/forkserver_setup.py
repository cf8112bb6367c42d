"""Preloaded by the fork server, which is started with SIGINT and SIGTERM blocked."""

import os
import signal

from inferl.app.training.signals import SIGNALS

# The trials, which are its children, must receive both.
os.register_at_fork(after_in_child=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS))
