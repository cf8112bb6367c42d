"""The environment variables with which a child process imports the same code as its parent."""

import os
import sys


def build_subprocess_environment() -> dict[str, str]:
    """Return variables that reproduce `sys.path`, without the entry that Python would prepend."""
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "PYTHONSAFEPATH": "1"}
