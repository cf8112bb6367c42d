"""Scheduling on unrelated machines, to minimize the total weighted completion time."""

import itertools

import gymnasium as gym
import numpy as np

DURATIONS = np.array([[2, 5, 4], [3, 6, 7], [6, 2, 5], [1, 4, 3], [7, 5, 3], [4, 3, 6]])
WEIGHTS = np.array([3, 1, 2, 4, 2, 1])
JOB_COUNT, MACHINE_COUNT = DURATIONS.shape
JOBS_PER_MACHINE = JOB_COUNT // MACHINE_COUNT
REWARD_SCALE = 10


class SchedulingEnv(gym.Env):
    """Each action appends one job to one machine's queue. A job runs once, and queues are limited.

    An action that breaks either rule raises an error. With `masked=False` there are no masks, and
    such an action has a penalty instead.
    """

    def __init__(self, masked: bool = True) -> None:
        self.observation_space = gym.spaces.Box(0, 2, (JOB_COUNT + 2 * MACHINE_COUNT,))
        self.action_space = gym.spaces.MultiDiscrete([JOB_COUNT, MACHINE_COUNT])
        self.masked = masked
        if masked:
            self.action_masks = self.compute_mask

    def compute_mask(self) -> np.ndarray:
        return np.concatenate([~self.is_scheduled, self.queue_lengths < JOBS_PER_MACHINE])

    def observe_state(self) -> np.ndarray:
        parts = [self.is_scheduled, self.queue_lengths, self.finish_times / DURATIONS.max()]
        return np.concatenate(parts, dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_scheduled = np.zeros(JOB_COUNT, bool)
        self.queue_lengths = np.zeros(MACHINE_COUNT, int)
        self.finish_times = np.zeros(MACHINE_COUNT, int)
        return self.observe_state(), {}

    def step(self, action):
        job, machine = action
        if self.is_scheduled[job] or self.queue_lengths[machine] == JOBS_PER_MACHINE:
            if self.masked:
                raise ValueError(f"action={action} is illegal")
            return self.observe_state(), -float(WEIGHTS.max()), False, False, {}
        self.is_scheduled[job] = True
        self.queue_lengths[machine] += 1
        self.finish_times[machine] += DURATIONS[job, machine]
        reward = -WEIGHTS[job] * self.finish_times[machine] / REWARD_SCALE
        return self.observe_state(), float(reward), bool(self.is_scheduled.all()), False, {}


def list_schedule_returns() -> list[float]:
    """Return the return of every schedule, by enumeration and without the environment."""
    queues = np.array(list(itertools.permutations(range(JOB_COUNT))))
    queues = queues.reshape(-1, MACHINE_COUNT, JOBS_PER_MACHINE)
    completion_times = DURATIONS[queues, np.arange(MACHINE_COUNT)[:, None]].cumsum(2)
    return (-(WEIGHTS[queues] * completion_times).sum((1, 2)) / REWARD_SCALE).tolist()


gym.register("Scheduling-v0", SchedulingEnv, max_episode_steps=4 * JOB_COUNT)
