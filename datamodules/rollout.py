"""Fixed-length rollouts, each used for `algo.epochs` epochs and then discarded."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from inferl.datamodules.advantages import compute_gae
from inferl.datamodules.base import ExperienceDataModule
from inferl.datamodules.buffers.device_storage import DeviceRollout
from inferl.datamodules.buffers.ring_buffer import ColumnStorage, RingBuffer, allocate_steps
from inferl.datamodules.buffers.samplers import PermutationSampler
from inferl.datamodules.interface import (
    RESET_SERIAL,
    Actor,
    ActorCritic,
    EnvStep,
    Minibatch,
    StoredBatch,
)
from inferl.datamodules.normalization import Moments, RunningNormalizer
from inferl.datamodules.serialization import from_tensors
from inferl.datamodules.settings import RolloutSettings


class RolloutDataModule(ExperienceDataModule):
    """Each rank trains on its local steps, with normalization statistics from all ranks."""

    def __init__(self, settings: RolloutSettings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings = settings
        self.normalizer = RunningNormalizer.from_settings(settings, self.spaces)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        settings = self.settings
        iteration_count = -(-settings.rollout_steps // self.steps_per_iteration)  # rounded up
        self._local_row_count = iteration_count * self.env.num_envs
        self._total_row_count = self._local_row_count * self.ranks.world_size
        self.buffer = RingBuffer(
            ColumnStorage(
                allocate_steps(self._local_row_count, self.spaces.shapes, self.spaces.mask_size)
            ),
            PermutationSampler(self.rng, self.ranks.world_size, settings.batches_per_epoch),
        )
        self._rollout: DeviceRollout | None = None
        self._discounted_returns = [0.0] * self.env.num_envs  # of each active episode so far
        self._return_square_sum = 0.0  # over the steps of this rollout

    def store_step(self, env_index: int, step: EnvStep) -> None:
        self.buffer.add_row(step)
        discounted = self.settings.gamma * self._discounted_returns[env_index] + step.reward
        self._return_square_sum += discounted * discounted
        is_done = step.terminated or step.truncated
        self._discounted_returns[env_index] = 0.0 if is_done else discounted

    def skip_step(self, env_index: int, step: EnvStep) -> None:
        """Store a placeholder. It follows an episode's end, so no advantage depends on it."""
        self.buffer.add_row(step)

    def generate_due_batches(self, actor: Actor) -> Iterator[Minibatch | StoredBatch]:
        storage = self.buffer.storage
        if len(storage) < self._local_row_count:
            return
        columns = self._compute_minibatch_columns(storage[:], cast(ActorCritic, actor))
        rollout = self._rollout or DeviceRollout(actor.storage_device, self.ranks.world_size)
        self._rollout = rollout
        is_on_device = rollout.replace_columns(columns)
        batch_size = self.settings.batch_size or self._total_row_count
        epoch = 0
        while epoch < self.settings.epochs:
            indices = self.buffer.sample_indices(batch_size)
            yield StoredBatch(rollout, indices) if is_on_device else rollout.load_batch(indices)
            if self.buffer.sampler.ran_out:
                epoch += 1
        self.buffer.empty()

    def _compute_minibatch_columns(self, steps: EnvStep, critic: ActorCritic) -> list[np.ndarray]:
        """Return the array fields of Minibatch, in order, for the entire rollout."""
        settings = self.settings
        rows = self._select_rows(steps.serial)
        self._update_normalizer(steps.observation[rows])
        steps = self._normalize_steps(steps)
        value = critic.predict_values(steps.observation).astype(np.float64)
        next_value = self._predict_next_values(steps, value, critic)
        advantage = compute_gae(
            steps, value, next_value, self.env.num_envs, settings.gamma, settings.gae_lambda
        )[rows]
        value_target = value[rows] + advantage
        if settings.normalise_advantages and self._total_row_count > 1:
            rank_moments = self.ranks.all_gather_object(Moments.from_samples(advantage))
            advantage = Moments.merge_moments(rank_moments).standardize_values(advantage)
        observation = steps.observation[rows]
        action = steps.action[rows]
        old_log_prob = critic.compute_log_probs(observation, action)
        return [observation, action, advantage, old_log_prob, value_target]

    def _predict_next_values(
        self, steps: EnvStep, value: np.ndarray, critic: ActorCritic
    ) -> np.ndarray:
        """Return V(next_observation) for each row that has not terminated. Shape [rows].

        Within an episode that is the `value` of the environment's next row.
        """
        env_count = self.env.num_envs
        next_value = np.roll(value, -env_count)
        needs_prediction = steps.truncated.copy()
        needs_prediction[-env_count:] = True
        observations = steps.next_observation[needs_prediction]
        inputs = self.normalizer.normalize_observations(observations)
        next_value[needs_prediction] = critic.predict_values(inputs)
        return next_value

    def _select_rows(self, serials: np.ndarray) -> slice | np.ndarray:
        """Index the rollout with a random transition for each placeholder, which keeps its size."""
        is_placeholder = serials == RESET_SERIAL
        if not is_placeholder.any():
            return slice(None)
        rows = np.arange(len(serials))
        rows[is_placeholder] = self.rng.choice(rows[~is_placeholder], is_placeholder.sum())
        return rows

    def _update_normalizer(self, observations: np.ndarray) -> None:
        normalizer = self.normalizer
        normalizer.update_statistics(observations, self.ranks.all_gather_object)
        if self.settings.normalise_rewards:
            square_sum = sum(self.ranks.all_gather_object(self._return_square_sum))
            normalizer.add_returns(self._total_row_count, square_sum)
        self._return_square_sum = 0.0

    def _normalize_steps(self, steps: EnvStep) -> EnvStep:
        return steps._replace(
            observation=self.normalizer.normalize_observations(steps.observation),
            reward=steps.reward / self.normalizer.reward_scale,
        )

    def get_buffer_state(self) -> dict[str, Any]:
        return {
            "storage": self.buffer.storage.state_dict(),
            "discounted_returns": list(self._discounted_returns),
            "return_square_sum": self._return_square_sum,
        }

    def load_buffer_states(
        self, rank_states: list[dict[str, Any]], restarted_indices: list[int]
    ) -> None:
        if len(rank_states) != self.ranks.world_size:
            return  # the partial rollout has a different shape, so a new one starts
        state = rank_states[self.ranks.rank]
        self._discounted_returns = list(state["discounted_returns"])
        self._return_square_sum = state["return_square_sum"]
        for env_index in restarted_indices:
            self._discounted_returns[env_index] = 0.0
        steps = from_tensors(EnvStep, state["storage"]["columns"])
        if len(steps.serial):
            self.buffer.extend(steps)
            last_iteration = self.buffer[-self.env.num_envs :]  # views of the storage
            last_iteration.truncated[restarted_indices] = True
