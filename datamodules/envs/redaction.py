"""Removes credentials from the exceptions that an environment raises."""

import traceback
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

from inferl.credentials import redact_text
from inferl.errors import TrainingError


class RedactExceptions(gym.Wrapper[Any, Any, Any, Any]):
    """Replaces an exception whose traceback contains a secret by a redacted TrainingError.

    Args:
        env: The environment that received the secrets.
        secrets: Maps each secret to its placeholder.
    """

    def __init__(self, env: gym.Env[Any, Any], secrets: Mapping[str, str]) -> None:
        super().__init__(env)
        self._secrets = secrets

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return call_redacted(self._secrets, self.env.reset, seed=seed, options=options)

    def step(self, action: Any) -> Any:
        return call_redacted(self._secrets, self.env.step, action)

    def render(self) -> Any:
        return call_redacted(self._secrets, self.env.render)

    def close(self) -> None:
        call_redacted(self._secrets, self.env.close)


def call_redacted(
    secrets: Mapping[str, str], method: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Call `method`. If its exception shows one of `secrets`, raise a redacted TrainingError."""
    try:
        return method(*args, **kwargs)
    except (Exception, SystemExit) as error:
        original = "".join(traceback.format_exception(error)).rstrip()
        redacted = redact_text(original, secrets)
        if redacted == original:
            raise
    # Raised outside the handler, so that __context__ does not reference the original.
    raise TrainingError(f"The environment raised an exception.\n{redacted}")
