"""A trained agent: its actions, its values and its evaluation episodes."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from inferl.app.artifacts import checkpoint_metadata
from inferl.app.artifacts.checkpoint_io import get_datamodule_state
from inferl.app.config.schema import Config
from inferl.app.deployment.masks import parse_masks
from inferl.app.deployment.observations import split_batch
from inferl.app.deployment.preprocessing import TorchPreprocessor
from inferl.app.deployment.video import record_video
from inferl.app.training.builders import build_module
from inferl.datamodules.envs.action_masks import stack_masks
from inferl.datamodules.envs.factory import make_env
from inferl.datamodules.envs.isolation import run_isolated_with_callback
from inferl.datamodules.envs.runner import EnvRunner
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.interface import ExplorationContext, TrainingCounters
from inferl.datamodules.normalization import RunningNormalizer
from inferl.errors import BadInputError
from inferl.modules.algorithm import Algorithm
from inferl.seeding import SeedStream, derive_seed, seed_construction, seed_preserved_rngs

log = logging.getLogger("inferl")

DEFAULT_STEP_CAP = 100_000
MAX_SPREAD_BATCH_SIZE = 256  # bounds memory, since each observation is repeated for every sample

# Maps one encoded observation, its episode's seed and its mask to an action, before decoding.
type ActionRequest = tuple[np.ndarray, int, np.ndarray | None]
type ActionSelector = Callable[[ActionRequest], Any]


@dataclass
class EvaluationResult:
    step_cap: int | None  # None if the environment has a time limit
    returns: list[float] = field(default_factory=list)
    infos: list[dict[str, float]] = field(default_factory=list)  # each episode's logged keys
    capped_count: int = 0  # episodes that `step_cap` truncated


class Agent:
    """Maps raw observations to actions, without the environment or the run directory.

    `act`, `values` and `spread` take one observation or a batch. A batch has a leading axis. For a
    Dict or Tuple space it is a dict or tuple of batches, or a list of observations. `action_mask`
    is the environment's mask, or a batch of them. A Dict observation's own entry is the default.

    Attributes:
        rng: The generator of `act(..., sample=True)`. Replace it to make the samples repeatable.
        counters: The run's counters at the checkpoint, which determine ε when sampling.
    """

    def __init__(
        self, config: Config, spaces: SpaceCodec, module: Algorithm, normalizer: RunningNormalizer
    ) -> None:
        self.config = config
        self.spaces = spaces
        self.module = module
        self.normalizer = normalizer
        self.rng = np.random.default_rng()
        self.counters = TrainingCounters()
        self._has_reported_cap = False
        module.preprocessor = TorchPreprocessor(spaces, normalizer)

    @classmethod
    def from_checkpoint(cls, checkpoint: dict[str, Any]) -> "Agent":
        config = checkpoint_metadata.get_config(checkpoint)
        spaces = checkpoint_metadata.restore_spaces(checkpoint, config)
        module = build_module(config, spaces)
        checkpoint_metadata.validate_networks(checkpoint, config, module)
        module.load_state_dict(checkpoint["state_dict"])
        module.setup_backend()
        normalizer = RunningNormalizer()
        normalizer.load_state_dict(checkpoint["normalizer"])
        agent = cls(config, spaces, module, normalizer)
        agent.counters = TrainingCounters(**get_datamodule_state(checkpoint)["progress"])
        return agent

    def act(self, observation: Any, *, sample: bool = False, action_mask: Any = None) -> Any:
        """Return an action in the environment's action space, or an array of them.

        The action is greedy, unless `sample` selects the distribution that training explored with.
        """
        observations, inputs, is_batch = self._prepare_inputs(observation)
        masks = parse_masks(self.spaces, observations, action_mask, is_batch=is_batch)
        if masks is None and self.spaces.is_masked:
            raise BadInputError(
                "This agent was trained with action masks. Pass the environment's mask as "
                'action_mask, such as act(observation, action_mask=info["action_mask"]).'
            )
        if sample:
            episode_seeds = self.rng.integers(2**31, size=len(inputs)).tolist()
            outputs = self._sample_actions(inputs, episode_seeds, self.rng, masks)
        else:
            outputs = self.select_greedy_actions(inputs, masks)
        actions = list(map(self.spaces.decode, outputs))
        return np.array(actions, self.spaces.dtypes["action"]) if is_batch else actions[0]

    def values(self, observation: Any, *, action_mask: Any = None) -> np.ndarray:
        """Return the action values, shape [actions], or a critic's scalar state value.

        For a batch, the result has a leading batch axis. A masked action has MASKED_VALUE.
        """
        observations, inputs, is_batch = self._prepare_inputs(observation)
        values = self.module.predict_values(inputs) * self.normalizer.reward_scale
        if values.ndim == 2:
            masks = parse_masks(self.spaces, observations, action_mask, is_batch=is_batch)
            values = values if masks is None else self.module.mask_outputs(values, masks)
        return values if is_batch else values[0]

    def spread(self, observation: Any) -> np.ndarray:
        """Return the action values' posterior standard deviation, shape [actions].

        For a batch, the result has a leading batch axis.
        """
        _, inputs, is_batch = self._prepare_inputs(observation)
        chunks = np.split(inputs, range(MAX_SPREAD_BATCH_SIZE, len(inputs), MAX_SPREAD_BATCH_SIZE))
        stds = np.concatenate([self.module.predict_value_std(chunk) for chunk in chunks])
        return stds if is_batch else stds[0]

    def evaluate(
        self,
        episode_count: int,
        seed: int,
        stream: SeedStream,
        video_path: Path | None = None,
        *,
        sample: bool = False,
    ) -> EvaluationResult:
        """Run episodes, leaving the global generators and training's state unchanged.

        Args:
            episode_count: The number of episodes. With `SeedStream.VALIDATION` and `eval.step_cap`
                unset, the first capped episode is the last, which bounds the cost to training.
            seed: With `stream`, it determines each episode's seed.
            stream: `SeedStream.VALIDATION` during training, and otherwise `SeedStream.EVALUATION`.
            video_path: The file to record the first episode in.
            sample: As in `act`. Each episode's seed determines its samples.
        """
        is_on_cpu = self.module.device.type == "cpu"
        stops_at_cap = stream == SeedStream.VALIDATION and self.config.eval.step_cap is None

        select_locally = self._make_action_selector(sample)

        def run_episodes(select_in_parent: ActionSelector) -> EvaluationResult:
            select_action = select_locally if is_on_cpu else select_in_parent  # a fork has no GPU
            with seed_construction(self.config.seed), self._open_env(video_path) as env:
                if stream != SeedStream.VALIDATION:
                    self._validate_spaces(env)
                result = EvaluationResult(self._get_step_cap(env))
                for index in range(episode_count):
                    episode_seed = derive_seed(seed, stream, index)
                    seed_preserved_rngs(derive_seed(episode_seed, SeedStream.GLOBAL))
                    runner = EnvRunner(env, self.spaces, episode_seed, self.config.env.info_keys)
                    while not runner.is_done and len(runner.actions) != result.step_cap:
                        is_masked = self.spaces.is_masked or runner.action_mask is not None
                        masks = stack_masks([runner.action_mask], is_masked=is_masked)
                        runner.step(select_action((runner.observation, episode_seed, masks)))
                    result.returns.append(runner.total_reward)
                    result.infos.append(runner.info)
                    result.capped_count += not runner.is_done
                    if stops_at_cap and not runner.is_done:
                        break
                return result

        with seed_construction(self.config.seed):
            # Kernels are compiled in this process, since a fork would discard them.
            shapes = self.spaces.shapes
            encoded = np.zeros(shapes.inputs, np.uint8 if shapes.pixels else np.float32)
            self._make_action_selector(sample)((encoded, 0, None))
            result = run_isolated_with_callback(self.config.env, run_episodes, select_locally)
        if result.capped_count and not self._has_reported_cap:
            self._has_reported_cap = True
            log.warning(
                "eval.step_cap truncated %d of %d evaluation episodes at %d steps, so their "
                "returns are partial. Raise eval.step_cap, or pass step_cap=N to eval.",
                result.capped_count,
                len(result.returns),
                result.step_cap,
            )
        return result

    def _open_env(self, video_path: Path | None) -> AbstractContextManager[gym.Env[Any, Any]]:
        if video_path is None:
            return closing(make_env(self.config.env))
        return record_video(make_env(self.config.env, render_mode="rgb_array"), video_path)

    def _validate_spaces(self, env: gym.Env[Any, Any]) -> None:
        description = SpaceCodec.from_env(env, self.config.env).description
        if difference := checkpoint_metadata.find_space_difference(
            self.spaces.description, description
        ):
            raise BadInputError(
                f"The spaces of {self.config.env.id} differ from the checkpoint's: {difference}."
            )

    def _get_step_cap(self, env: gym.Env[Any, Any]) -> int | None:
        has_time_limit = env.spec and env.spec.max_episode_steps
        return None if has_time_limit else self.config.eval.step_cap or DEFAULT_STEP_CAP

    def _make_action_selector(self, sample: bool) -> ActionSelector:
        @lru_cache(maxsize=1)
        def get_episode_rng(episode_seed: int) -> np.random.Generator:
            return np.random.default_rng(derive_seed(episode_seed, SeedStream.EXPERIENCE))

        def select_action(request: ActionRequest) -> Any:
            encoded, episode_seed, masks = request
            inputs = self.normalizer.normalize_observations(encoded[None])
            if sample:
                rng = get_episode_rng(episode_seed)
                return self._sample_actions(inputs, [episode_seed], rng, masks)[0]
            return self.select_greedy_actions(inputs, masks)[0]

        return select_action

    def select_greedy_actions(self, inputs: np.ndarray, masks: np.ndarray | None) -> Any:
        """Return the best allowed action, before decoding, for each row of `inputs`."""
        select_actions = self.module.select_greedy_actions
        return select_actions(inputs) if masks is None else select_actions(inputs, masks)

    def _sample_actions(
        self,
        inputs: np.ndarray,
        episode_seeds: list[int],
        rng: np.random.Generator,
        masks: np.ndarray | None,
    ) -> Any:
        """Return the training action, before decoding, for each row of `inputs` [batch, inputs]."""
        context = ExplorationContext(inputs, episode_seeds, rng, self.counters, masks)
        return self.module.explore(context)

    def _prepare_inputs(self, observation: Any) -> tuple[list[Any], np.ndarray, bool]:
        """Return the single observations, their inputs [batch, inputs], and if they are a batch."""
        encoder = self.spaces.encode
        batch = split_batch(encoder.space, observation)
        observations = batch or [observation]
        encoded = np.array(list(map(encoder, observations)))
        return observations, self.normalizer.normalize_observations(encoded), batch is not None

    def evaluation_env(self, **extra: Any) -> gym.Env[Any, Any]:
        """Return a new instance of the training environment, with a time limit."""
        env = make_env(self.config.env, **extra)
        step_cap = self._get_step_cap(env)
        return gym.wrappers.TimeLimit(env, step_cap) if step_cap else env
