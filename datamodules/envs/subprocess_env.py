"""Runs an environment in a worker process, so that several can step in parallel."""

from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import gymnasium as gym

from inferl.datamodules.envs.action_masks import MASK_KEY
from inferl.datamodules.envs.factory import make_env
from inferl.datamodules.envs.results import (
    convert_info_values,
    detach_tensors,
    list_logged_keys,
    validate_result,
)
from inferl.datamodules.envs.worker_process import Channel, Worker, ignore_abort
from inferl.datamodules.interface import TRAINING_SIGNAL_KEY
from inferl.datamodules.settings import EnvSettings
from inferl.seeding import seed_cpu_rngs


class SubprocessEnv(gym.Env[Any, Any]):
    """A proxy for an environment in a fork, which inherits this process's registered ids."""

    def __init__(self, settings: EnvSettings, construction_seed: int = 0) -> None:
        """`construction_seed` seeds the worker's global RNGs for the constructor."""
        self._worker = Worker(partial(_serve_env, settings, construction_seed))
        self._is_pending = False  # a request is unanswered, or the worker has failed
        self._is_closing = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._send_request("reset", seed)
        return self._receive_result()

    def start_step(self, action: Any) -> None:
        """Start a step asynchronously. The next call of `step` returns its result."""
        self._send_request("step", action)

    def step(self, action: Any) -> Any:
        if not self._is_pending:
            self.start_step(action)
        return self._receive_result()

    def start_close(self) -> None:
        """Make the worker call `close()`, after interrupting a step that is in progress."""
        if not (self._is_closing or self._is_pending):
            self._worker.send(None)
        self._worker.start_close(abort=self._is_pending)
        self._is_closing = True

    def close(self) -> None:
        with closing(self._worker):
            self.start_close()
            if not self._is_pending:
                self._is_pending = True
                self._worker.receive()  # raises what the environment's close() raised

    def _send_request(self, method: str, argument: Any) -> None:
        self._is_pending = True
        self._worker.send((method, argument))

    def _receive_result(self) -> Any:
        result = self._worker.receive()
        self._is_pending = False
        return result


def _serve_env(settings: EnvSettings, construction_seed: int, channel: Channel) -> None:
    """Answer requests until None arrives. An info may not be picklable, so few keys are sent."""
    seed_cpu_rngs(construction_seed)
    info_keys = list_logged_keys(settings.info_keys)
    forwarded_keys = [TRAINING_SIGNAL_KEY, *([MASK_KEY] if settings.action_masks else [])]

    def select_entries(info: Any) -> dict[str, Any]:
        return {key: detach_tensors(info[key]) for key in forwarded_keys if info and key in info}

    with ExitStack() as cleanup:
        env = cleanup.enter_context(closing(make_env(settings)))
        cleanup.callback(ignore_abort)  # runs before `close`
        for method, argument in iter(channel.receive, None):
            if method == "reset":
                seed_cpu_rngs(argument or 0)  # checkpoints do not hold this process's RNGs
                observation, info = validate_result(env.reset(seed=argument), "reset", 2)
                channel.send((detach_tensors(observation), select_entries(info)))
            else:
                *result, info = validate_result(env.step(argument), "step", 5)
                info = select_entries(info) | convert_info_values(info, info_keys)
                channel.send((*map(detach_tensors, result), info))
