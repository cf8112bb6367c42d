"""The exceptions that the command line reports as a message, without a traceback."""

import difflib
import traceback
from collections.abc import Iterable


class BadInputError(ValueError):
    """An argument, config value or input file is invalid. Raised before any file is written."""


class TrainingError(RuntimeError):
    """Training cannot continue. The last checkpoint is unchanged."""


class DivergenceError(TrainingError):
    """Training produced a non-finite value. Raised on all ranks at the same update."""


def make_exit_error(error: SystemExit) -> TrainingError:
    """Return the error for a call of `sys.exit` in users' code, naming the caller."""
    # W&B wraps sys.exit in a function named exit, and the builtin is site.Quitter.__call__.
    *_, caller = (
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.endswith(("exit_hooks.py", "_sitebuiltins>"))
    )
    return TrainingError(
        f"{caller.name} called sys.exit({error.code!r}) at {caller.filename}:{caller.lineno}."
    )


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the valid name closest to `name`, or "" if none is close."""
    name = name[:200]
    valid_names = list(valid_names)
    suffix = name.rpartition(".")[2]
    same_suffix = [other for other in valid_names if other.rpartition(".")[2] == suffix]
    matches = difflib.get_close_matches(name, same_suffix, n=1, cutoff=0)
    matches = matches or difflib.get_close_matches(name, valid_names, n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
