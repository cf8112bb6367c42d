"""Gives every Gymnasium VectorEnv one interface, whatever its autoreset mode."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from inferl.datamodules.envs.action_masks import MASK_KEY
from inferl.datamodules.envs.batch_rows import get_row, map_arrays, merge_rows, read_info_values
from inferl.datamodules.envs.frame_stack import push_frame, stack_space, start_stack
from inferl.datamodules.envs.redaction import call_redacted
from inferl.datamodules.envs.results import convert_batch_column, detach_tensors, validate_result
from inferl.datamodules.envs.vector_masks import make_vector_masks
from inferl.datamodules.interface import TRAINING_SIGNAL_KEY
from inferl.errors import TrainingError

SEED_LIMIT = 2**31
VIEW_ID = "inferl/FirstEnvView-v0"


class VectorStep(NamedTuple):
    """One step of all sub-environments. Each array has shape [num_envs]."""

    observations: Any  # the batch from which the next actions are selected
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    training_rewards: np.ndarray
    training_terminated: np.ndarray
    info: dict[str, Any]
    # By index, the last observation of each episode whose successor is already in `observations`.
    final_observations: dict[int, Any]
    is_reset: np.ndarray  # the sub-environment ignored its action, and started an episode


class _LeaveProcessGroup:
    """Unpickling it starts a process group. AsyncVectorEnv has no other way to run such code."""

    def __reduce__(self) -> tuple[Any, ...]:
        return os.setpgrp, ()


class BatchedEnv:
    """Steps `env`, in which ended episodes restart automatically, and stacks its observations.

    Attributes:
        observation_space: That of one sub-environment, as is `action_space`.
        reseed_interval: The minimum number of steps between two seeded resets of a sub-environment.
            It is None if `reset` cannot take a `mask`.
        reuses_observations: Whether a later step may overwrite the arrays that a step returned.
        secrets: Maps each secret to the placeholder that replaces it in exceptions.
        masks: The action masks, or None if they are ignored or the actions are continuous.
    """

    reuses_observations = True

    def __init__(self, env: VectorEnv, frame_stack: int = 1, *, reads_masks: bool = False) -> None:
        self.env = env
        self.num_envs = env.num_envs
        self.observation_space = self._frame_space = env.single_observation_space
        if frame_stack > 1:
            self.observation_space = stack_space(self._frame_space, frame_stack)
        self.action_space = env.single_action_space
        self.render_mode = env.render_mode
        self.metadata = env.metadata
        spec = env.spec
        self.time_limit: int | None = None
        if spec:
            self.time_limit = spec.kwargs.get("max_episode_steps", spec.max_episode_steps)
        # Others may ignore `reset_mask` silently, as CartPoleVectorEnv does.
        self.reseed_interval = 0 if type(env) in (SyncVectorEnv, AsyncVectorEnv) else None
        self.secrets: Mapping[str, str] = {}
        # Gymnasium's own classes write their mode to a `metadata` that all instances share.
        mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", mode))
        if isinstance(env.unwrapped, AsyncVectorEnv):  # Ctrl-C must not end workers before a save
            env.unwrapped.set_attr("_process_group", _LeaveProcessGroup())
        self._stack_size = frame_stack
        self._is_reset_pending = np.zeros(self.num_envs, bool)
        self.masks = make_vector_masks(env) if reads_masks else None

    def reset(self, seeds: list[int], mask: np.ndarray | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset the sub-environments in `mask`, or all. Only their rows of the result are valid.

        Args:
            seeds: One per sub-environment. Without a `reseed_interval`, only the first is used.
            mask: Booleans of shape [num_envs].
        """
        result = call_redacted(self.secrets, self._reset_env, seeds, mask)
        observations, info = validate_result(result, "reset", 2)
        observations = detach_tensors(observations)
        if self.masks:
            call_redacted(self.secrets, self.masks.record_reset, observations, info, mask)
        is_partial = mask is not None
        self._is_reset_pending = self._is_reset_pending & (False if mask is None else ~mask)
        if self._stack_size > 1:
            stacks = start_stack(observations, self._frame_space, self._stack_size, 1)
            self._stacks: Any = merge_rows(mask, stacks, self._stacks) if is_partial else stacks
            observations = self._stacks
        return observations, info

    def send_actions(self, actions: np.ndarray) -> None:
        """Start a step, which runs in the background if `env` supports that."""
        self._actions = actions
        if isinstance(self.env, AsyncVectorEnv):
            call_redacted(self.secrets, self.env.step_async, actions)

    def receive_step(self) -> VectorStep:
        result = validate_result(call_redacted(self.secrets, self._finish_step), "step", 5)
        observations = detach_tensors(result[0])
        is_reset = self._is_reset_pending
        rewards = convert_batch_column("rewards", result[1], np.float64, self.num_envs)
        rewards[is_reset] = 0.0
        terminated = convert_batch_column("terminations", result[2], bool, self.num_envs)
        truncated = convert_batch_column("truncations", result[3], bool, self.num_envs)
        info = result[4]
        is_done = terminated | truncated
        finals: dict[int, Any] = {}
        if self.masks:
            has_reset = self._mode == AutoresetMode.SAME_STEP
            arguments = (observations, info, terminated, is_done, has_reset)
            call_redacted(self.secrets, self.masks.record_step, *arguments)
        if self._mode == AutoresetMode.NEXT_STEP:
            if "final_obs" in info or (is_done & is_reset).any():
                raise TrainingError(
                    "The vector environment does not reset in the step after an episode ends. Set "
                    'its metadata["autoreset_mode"] to the AutoresetMode that it implements.'
                )
            self._is_reset_pending = is_done
        elif is_done.any():
            observations, finals = self._separate_final_observations(observations, is_done, info)
        if self._stack_size > 1:
            has_started = is_done if finals else is_reset
            observations, finals = self._push_frames(observations, finals, has_started)
        signal = (rewards, terminated)
        step = VectorStep(
            observations, rewards, terminated, truncated, *signal, info, finals, is_reset
        )
        return _apply_training_signal(step) if info else step

    def render_first_env(self) -> Any:
        frames = call_redacted(self.secrets, self.env.render)
        return None if frames is None else frames[0]

    def close(self) -> None:
        call_redacted(self.secrets, self.env.close)

    def _reset_env(self, seeds: list[int], mask: np.ndarray | None) -> Any:
        if self.reseed_interval is None:
            return self.env.reset(seed=seeds[0])
        options = None if mask is None else {"reset_mask": mask}
        return self.env.reset(seed=seeds, options=options)  # type: ignore[arg-type]

    def _finish_step(self) -> Any:
        if isinstance(self.env, AsyncVectorEnv):
            return self.env.step_wait()
        return self.env.step(self._actions)

    def _separate_final_observations(
        self, observations: Any, is_done: np.ndarray, info: dict[str, Any]
    ) -> tuple[Any, dict[int, Any]]:
        """Return the batch with the new episodes' first observations, and the final ones."""
        indices = np.flatnonzero(is_done).tolist()
        if self._mode == AutoresetMode.SAME_STEP:
            if "final_obs" not in info:
                raise TrainingError(
                    "The environment's autoreset_mode is SAME_STEP, but an episode ended without "
                    'info["final_obs"].'
                )
            finals = detach_tensors(info["final_obs"])
            return observations, {i: detach_tensors(get_row(finals, i)) for i in indices}
        observations = map_arrays(np.array, observations)  # the reset may overwrite them
        result = call_redacted(self.secrets, self.env.reset, options={"reset_mask": is_done.copy()})
        initial, reset_info = validate_result(result, "reset", 2)
        initial = detach_tensors(initial)
        if self.masks:
            call_redacted(self.secrets, self.masks.record_reset, initial, reset_info, is_done)
        finals = {index: get_row(observations, index) for index in indices}
        return merge_rows(is_done, initial, observations), finals

    def _push_frames(
        self, observations: Any, finals: dict[int, Any], has_started: np.ndarray
    ) -> tuple[Any, dict[int, Any]]:
        """Return the stacks that end in `observations` and in `finals`."""
        space = self._frame_space
        finals = {
            index: push_frame(get_row(self._stacks, index), final, space, 0)
            for index, final in finals.items()
        }
        self._stacks = push_frame(self._stacks, observations, space, 1)
        if has_started.any():
            initial = start_stack(observations, space, self._stack_size, 1)
            self._stacks = merge_rows(has_started, initial, self._stacks)
        return self._stacks, finals


class FirstEnvView(gym.Env[Any, Any]):
    """The first sub-environment, for evaluation. Any others get the same seeds and actions."""

    def __init__(self, batched_env: BatchedEnv) -> None:
        self.batched_env = batched_env
        self.observation_space = batched_env.observation_space
        self.action_space = batched_env.action_space
        self.render_mode = batched_env.render_mode
        self.metadata = batched_env.metadata
        self.spec = gym.envs.registration.EnvSpec(VIEW_ID, max_episode_steps=batched_env.time_limit)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(SEED_LIMIT)) if seed is None else seed % SEED_LIMIT
        observations, info = self.batched_env.reset([seed] * self.batched_env.num_envs)
        masks = self.batched_env.masks
        return get_row(observations, 0), _get_first_info(info, {}, masks and masks.current)

    def step(self, action: Any) -> Any:
        env = self.batched_env
        actions = [action] * env.num_envs
        if env.masks:  # the other sub-environments may be in other states
            actions[1:] = env.masks.replace_forbidden(actions)[1:]
        env.send_actions(np.array(actions, self.action_space.dtype))
        step = env.receive_step()
        observation = step.final_observations.get(0, get_row(step.observations, 0))
        info = _get_first_info(step.info, step.final_observations, env.masks and env.masks.next)
        return observation, step.rewards[0], bool(step.terminated[0]), bool(step.truncated[0]), info

    def render(self) -> Any:
        return self.batched_env.render_first_env()

    def close(self) -> None:
        self.batched_env.close()


def _get_first_info(
    info: dict[str, Any], final_observations: dict[int, Any], masks: Any
) -> dict[str, Any]:
    """Return the first sub-environment's entries, with its element of the parsed `masks`."""
    keys = [key for key in (*info, *info.get("final_info", ())) if not str(key).startswith("_")]
    columns = {key: read_info_values(info, key, final_observations) for key in keys}
    if masks and masks[0] is not None:
        columns[MASK_KEY] = {0: masks[0]}
    return {key: values[0] for key, values in columns.items() if 0 in values}


def _apply_training_signal(step: VectorStep) -> VectorStep:
    signals = read_info_values(step.info, TRAINING_SIGNAL_KEY, step.final_observations)
    if not signals:
        return step
    rewards = step.rewards.copy()
    terminated = step.terminated.copy()
    for index, (reward, is_terminal) in signals.items():
        rewards[index] = reward
        terminated[index] |= is_terminal
    return step._replace(training_rewards=rewards, training_terminated=terminated)
