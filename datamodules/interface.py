"""The batch types and protocols that connect algorithms and DataModules."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:  # an invalid environment is reported before torch is imported
    import torch

# An environment may put (reward, terminated) under this key of a step's info. Training then uses
# those values, while logged returns and episode boundaries still use the step's results.
TRAINING_SIGNAL_KEY = "inferl.training_signal"
# The `serial` of a step in which a vector environment only reset. It is not a transition.
RESET_SERIAL = 0
# The logit or Q-value of a masked action. Unlike -inf, its product with a probability of 0 is 0.
MASKED_VALUE = -1e30
MASK_WORD_BITS = 64


@dataclass(slots=True)
class TrainingCounters:
    """Totals over all environments and ranks. They are identical on every rank."""

    steps: int = 0
    episodes: int = 0
    updates: int = 0


class InputComponent(NamedTuple):
    """Consecutive inputs that form one image, or one vector."""

    size: int
    image: tuple[int, int, int] | None = None  # (channels, height, width), in either layout
    channels_first: bool = True


class NetworkSpec(NamedTuple):
    """The inputs and outputs that an environment requires of a network."""

    inputs: int
    actions: int  # the number of logits of a discrete action, or the size of a continuous one
    continuous: bool = False
    image: tuple[int, int, int] | None = None  # the inputs' shape as (channels, height, width)
    pixels: bool = False  # the inputs are uint8, and 255 represents 1.0
    float64: bool = False  # observations are float64 until RunningNormalizer has centered them
    unbounded_actions: tuple[int, ...] = ()  # the action indices whose range exceeds ±1
    components: tuple[InputComponent, ...] = ()  # of a Dict or Tuple that has an image
    one_hot_inputs: int = 0  # the number of inputs that encode Discrete and MultiDiscrete leaves
    action_factors: tuple[int, ...] = ()  # the number of values of each entry of an integer array

    def count_joint_actions(self) -> int:
        """Return the number of distinct discrete actions, which is that of the Q-values."""
        return math.prod(self.action_factors or [self.actions])


class ExplorationContext(NamedTuple):
    """The argument of `explore`: the current state of this rank's environments."""

    observations: np.ndarray
    episode_seeds: list[int]  # for random choices that are constant within an episode
    random: np.random.Generator  # this rank's RNG, saved in checkpoints
    progress: TrainingCounters
    action_masks: np.ndarray | None = None  # true where allowed, with shape [environments, logits]


class EnvStep(NamedTuple):
    """One environment step, or a batch with one row per step."""

    observation: Any
    action: Any
    reward: Any
    next_observation: Any  # the final observation, if the episode has ended
    terminated: Any
    truncated: Any
    serial: Any


class Transitions(NamedTuple):
    """One transition, or a batch with one row per transition.

    The target for `action` is reward + discount * value(next_observation). The discount covers all
    the steps that the transition spans, and is zero only on termination.
    """

    observation: Any
    action: Any
    reward: Any
    discount: Any
    next_observation: Any
    serial: Any  # the run's step at which the action was taken, unique over all ranks


class MaskedTransitions(Transitions):
    """Transitions with one more attribute. It is not a field, so that they unpack in the same way.

    Attributes:
        next_action_mask: True for each Q-value of `next_observation` whose action is allowed.
    """

    next_action_mask: Any

    @classmethod
    def from_transitions(cls, transitions: Transitions, mask: Any) -> "MaskedTransitions":
        result = cls(*transitions)
        result.next_action_mask = mask
        return result

    def _replace(self, /, **fields: Any) -> Any:
        return self.from_transitions(super()._replace(**fields), self.next_action_mask)

    __replace__ = _replace


class SupervisedBatch(NamedTuple):
    """Observations, with the target value of every action."""

    observation: np.ndarray
    values: np.ndarray


class HeldOutBatch(NamedTuple):
    """Experience that is not in the training batch."""

    observation: np.ndarray
    action: np.ndarray
    population_size: int  # the population size: the number of transitions that these rows represent


class Minibatch(NamedTuple):
    """This rank's shard of one minibatch of a rollout."""

    observation: np.ndarray
    action: np.ndarray
    advantage: np.ndarray
    log_probability: np.ndarray  # before the first update on this rollout
    value_target: np.ndarray
    size: int  # over all ranks


class Episodes(NamedTuple):
    """Complete episodes, concatenated, with one row per step. They are identical on every rank."""

    observation: np.ndarray
    action: np.ndarray
    return_to_go: np.ndarray  # discounted from that step on
    time: np.ndarray  # within the episode, from 0
    own_share: slice  # selects this rank's shard of any sequence of rows


class DeviceStorage(Protocol):
    """Experience that a device holds a copy of. `version` changes if the copy is reallocated."""

    version: int

    def gather_batch(self, indices: "torch.Tensor", /) -> Any:
        """Return the rows at `indices` [batch] as tensors, without a read on the host."""

    def load_batch(self, indices: np.ndarray, /) -> Any:
        """Return the rows at `indices` [batch] as NumPy arrays."""


class StoredBatch(NamedTuple):
    """A batch that the update gathers itself. It is valid until the next environment step."""

    storage: DeviceStorage
    indices: np.ndarray


def load_batch(batch: Any) -> Any:
    """Return any batch as NumPy arrays."""
    return batch.storage.load_batch(batch.indices) if isinstance(batch, StoredBatch) else batch


def count_mask_words(mask_size: int) -> int:
    """Return the number of columns in which `append_masks` stores `mask_size` bits."""
    return -(-mask_size // MASK_WORD_BITS)


def append_masks(actions: Any, masks: np.ndarray) -> np.ndarray:
    """Return int64 rows of the indices in `actions`, followed by the bits of `masks` [batch, size].

    Stored in this form, a mask stays with its action in every buffer, batch and checkpoint.
    """
    row_count, mask_size = masks.shape
    bits = np.zeros((row_count, count_mask_words(mask_size) * MASK_WORD_BITS), bool)
    bits[:, :mask_size] = masks
    words = np.packbits(bits, 1, "little").view("<i8")
    return np.concatenate([np.asarray(actions).reshape(row_count, -1), words], 1)


def split_masks(rows: Any, mask_size: int) -> tuple[Any, Any]:
    """Invert `append_masks`, for an array or a tensor. The indices have shape [batch, factors]."""
    index_count = rows.shape[1] - count_mask_words(mask_size)
    array_module: Any = np if isinstance(rows, np.ndarray) else import_module("torch")
    columns = array_module.arange(mask_size, device=rows.device)
    words = rows[:, index_count + columns // MASK_WORD_BITS]
    return rows[:, :index_count], (words >> columns % MASK_WORD_BITS) & 1 == 1


# For each observation: an index, an index per factor, or a float32 vector whose bounds are ±1.
type Actions = list[int] | np.ndarray


class Actor(Protocol):
    @property
    def storage_device(self) -> "torch.device | None":
        """The device on which its updates can gather a `StoredBatch`, if any."""

    def explore(self, context: ExplorationContext, /) -> Actions:
        """Return one action per environment."""


class ActorCritic(Actor, Protocol):
    def predict_values(self, observations: np.ndarray, /) -> np.ndarray:
        """Return the state values, with shape [batch]."""

    def compute_log_probs(self, observations: np.ndarray, action: np.ndarray, /) -> np.ndarray:
        """Return log π(action | observation), with shape [batch]."""


# Generates the batches of one training step. It is lazy: environments step between its batches, so
# each action uses the current weights, and Lightning's prefetching has no effect.
type BatchGenerator = Callable[[Actor], Iterator[tuple[Any, TrainingCounters]]]
