"""Config sections for environments and experience collection. This module does not import torch.

The docstring below each field is its description in docs/keys.md.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from annotated_types import Ge, Interval

PositiveInt = Annotated[int, Ge(1)]
Fraction = Annotated[float, Interval(ge=0, le=1)]


SUCCESS_KEY = "is_success"  # of an environment's `info`


class ObjectSpec(TypedDict):
    """A class's import path and its constructor's keyword arguments, as in LightningCLI."""

    class_path: str
    init_args: NotRequired[dict[str, Any] | None]


@dataclass
class AtariSettings:
    enabled: bool = True
    """Apply the `env.atari` preprocessing to ALE environments. If false, they are not wrapped."""
    native: bool = True
    """Use ALE's multithreaded vector environment, where the other settings allow it."""
    frame_skip: Annotated[int, Interval(ge=1, le=1000)] = 4
    """Frames per step. The observation is the pixelwise maximum of the last two frames."""
    size: Annotated[int, Interval(ge=5, le=1000)] = 84
    """The height and width of the grayscale frame, in pixels."""
    background: bool = True
    """If false, each pixel is its absolute difference from the frame's most frequent value."""
    stack: Annotated[int, Interval(ge=1, le=100)] = 4
    """Consecutive frames per observation. RAM observations are not stacked."""
    noops: Annotated[int, Interval(ge=0, le=10_000)] = 30
    """The maximum number of no-op frames at the start of an episode."""
    fire: bool = True
    """Take the FIRE action at the start of each life, if the game has one."""
    life_loss_terminal: bool = True
    """Treat the loss of a life as terminal for training. The environment is not reset."""
    clip_rewards: bool = True
    """Train on the sign of each reward. Logged returns are always unclipped."""
    max_frames: Annotated[int, Interval(ge=1, lt=2**31)] = 108_000
    """Frames after which an episode is truncated."""
    sticky: Fraction | None = None
    """The probability that a frame repeats the previous action. If None: 0.25, or 0 for v4 ids."""


@dataclass
class EnvSettings:
    id: str = "CartPole-v1"
    """A Gymnasium id. `my_module:MyEnv-v0` first imports `my_module`, which may be a local file."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """The constructor's keyword arguments. `${oc.env:NAME}` reads an environment variable."""
    max_episode_steps: PositiveInt | None = None
    """The time limit, in steps. If None, the registered one applies."""
    num_envs: Annotated[int, Interval(ge=1, le=4096)] = 1
    """Environments per rank."""
    vectorize: bool = False
    """Step all environments in one call, through the id's `vector_entry_point`."""
    info_keys: list[str] = field(default_factory=list)
    """Numeric entries of `info` to log for each episode, in addition to `is_success`."""
    rescale: bool = False
    """Map each bounded element of a Box observation to [-1, 1]."""
    detect_codes: bool = True
    """Scale a byte Box(0, 255) as a Box(0, 10) while no value in training has exceeded 31."""
    action_scaling: Literal["auto", "bounds"] = "auto"
    """`auto` treats very wide action bounds as infinite. `bounds` maps ±1 to any finite bounds."""
    action_masks: bool = True
    """Apply the environment's action masks, if it has any."""
    subprocesses: bool = False
    """Step each environment in a subprocess. It is faster for slow environments on idle cores."""
    isolate: bool = True
    """Evaluate a custom environment in a forked process, so that it cannot affect training."""
    channels: Literal["auto", "first", "last", "none"] = "auto"
    """An image's channel axis. `auto` selects the shorter one. `none` disables image detection."""
    wrappers: list[str | ObjectSpec] = field(default_factory=list)
    """Wrappers, innermost first. Each is `module:Class`, or that with keyword arguments."""
    frame_stack: Annotated[int, Interval(ge=1, le=1000)] = 1
    """Consecutive observations per network input. They are stacked after `env.wrappers`."""
    atari: AtariSettings = field(default_factory=AtariSettings)

    def list_wrappers(self) -> list[tuple[str, dict[str, Any]]]:
        """Return the import path and the keyword arguments of each wrapper."""
        return [
            (entry, {})
            if isinstance(entry, str)
            else (entry["class_path"], entry.get("init_args") or {})
            for entry in self.wrappers
        ]


@dataclass(frozen=True)
class Budget:
    """Limits on a run's counters. Training ends when any of them is reached."""

    steps: int | None = None
    episodes: int | None = None
    updates: int | None = None

    def compute_completed_fraction(self, summary: dict[str, Any]) -> float:
        """Return the largest fraction of a limit that the counters in `summary` have reached."""
        limits = {"env_steps": self.steps, "episodes": self.episodes, "updates": self.updates}
        fractions = (summary.get(counter, 0) / limit for counter, limit in limits.items() if limit)
        return float(min(1, max(fractions)))


@dataclass
class AlgoSettings:
    name: str = "ddqn"
    """`dqn`, `ddqn`, `vdqn`, `dvdqn`, `tabular`, `cem`, `reinforce`, `a2c`, `ppo` or `my:Class`."""
    gamma: Fraction = 0.99
    """γ, the discount factor."""

    def schedules_use_episodes(self) -> bool:
        """Return whether any schedule depends on the episode count."""
        return False

    def get_memory_multipliers(self) -> tuple[int, int]:
        """Return the number of copies of the network and of a batch, for the memory estimate."""
        return 1, 1


@dataclass
class ReplaySettings(AlgoSettings):
    n_step: Annotated[int, Interval(ge=1, le=1000)] = 1
    """The number of discounted rewards in a TD target before it bootstraps."""
    batch_size: PositiveInt = 64
    """Transitions per update, summed over ranks."""
    buffer_size: PositiveInt = 100_000
    """The replay buffer's capacity in transitions, summed over ranks."""
    buffer_folder: str | None = None
    """If set, image frames are stored in memory-mapped temporary files in this directory."""
    overlap: bool = False
    """Delay updates by one vector step, so that they run while the environments step."""
    learning_starts: Annotated[int, Ge(0)] = 500
    """The environment step of the first update, which also needs `n_step` steps per environment."""
    train_every: PositiveInt = 1
    """Environment steps between groups of `gradient_steps` updates."""
    gradient_steps: PositiveInt = 1
    """Updates per `train_every` environment steps."""
    normalise_observations: bool | Literal["auto"] = "auto"
    """Standardize Box entries, except pixels. `auto`: those whose root mean square exceeds 100."""
    data: Literal["replay", "table", "supervised"] = "replay"
    """Train on collected transitions, the environment's transition table, or its optimal values."""


@dataclass
class OnPolicySettings(AlgoSettings):
    epochs: PositiveInt = 1
    """Passes over each rollout or batch of episodes."""
    normalise_observations: bool = True
    """Standardize observations, except pixels, by their running moments, and clip to ±10."""


@dataclass
class EpisodeSettings(OnPolicySettings):
    batch_size: PositiveInt = 16
    """Complete episodes per batch, summed over environments and ranks."""


@dataclass
class RolloutSettings(OnPolicySettings):
    rollout_steps: PositiveInt = 32
    """Steps per rollout, summed over environments and ranks. Each environment takes at least 1."""
    batch_size: PositiveInt | None = None
    """Samples per update over all ranks, rounded to equal minibatches. None is the full rollout."""
    batches_per_epoch: PositiveInt | None = None
    """If set, the maximum number of updates per epoch."""
    gae_lambda: Fraction = 0.95
    """λ of generalized advantage estimation. At 0, the advantage is the one-step TD error."""
    normalise_rewards: bool = True
    """Divide rewards by the running root mean square of their discounted sum."""
    normalise_advantages: bool = False
    """Standardize the advantages of each rollout."""
