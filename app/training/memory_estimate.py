"""Rejects a run that cannot fit in this machine's memory."""

from inferl.app.config.schema import Config
from inferl.app.training.machine_limits import get_memory_limit
from inferl.datamodules.buffers.frame_storage import count_frames
from inferl.datamodules.buffers.replay_inputs import make_packer
from inferl.datamodules.buffers.ring_buffer import allocate_transitions
from inferl.datamodules.envs.spaces import SpaceCodec
from inferl.datamodules.settings import ReplaySettings, RolloutSettings
from inferl.errors import BadInputError
from inferl.modules.networks.factory import make_architecture
from inferl.modules.settings import A2CSettings

FRAME_OVERHEAD_BYTES = 200  # of each transition of pixels, apart from its frames
MAX_COLOR_CHANNELS = 3  # an image with more channels is taken to be a stack of frames
# Five float32 vectors: the parameters, their target, their gradient, and Adam's two moments.
BYTES_PER_PARAMETER = 5 * 4
# The equilibrium solver holds about ten float32 copies of the hidden values.
BYTES_PER_ACTIVATION = 10 * 4


def validate_memory_requirements(
    config: Config, spaces: SpaceCodec, device_count: int, world_size: int
) -> None:
    """Raise BadInputError if the run cannot be sharded, or exceeds this machine's memory.

    Args:
        config: The resolved config.
        spaces: The spaces of `config.env`.
        device_count: The ranks on this machine.
        world_size: The ranks on all machines.
    """
    if isinstance(config.algo, ReplaySettings):
        for key in ("batch_size", "buffer_size"):
            if getattr(config.algo, key) < world_size:
                raise BadInputError(
                    f"algo.{key} must be at least the number of ranks, {world_size}."
                )
    rank_bytes = estimate_rank_bytes(config, spaces, world_size)
    required_bytes = device_count * sum(rank_bytes.values())
    available_bytes = get_memory_limit()
    if required_bytes > available_bytes:
        largest = max(rank_bytes, key=rank_bytes.__getitem__)
        raise BadInputError(
            f"{largest} needs {device_count * rank_bytes[largest] / 1e9:,.1f} GB of memory, and "
            f"the whole run {required_bytes / 1e9:,.1f} GB. "
            f"This machine has {available_bytes / 1e9:,.1f} GB."
        )


def estimate_rank_bytes(config: Config, spaces: SpaceCodec, world_size: int) -> dict[str, float]:
    """Return one rank's bytes for each consumer. Episode lengths are unknown, and count as 0."""
    algo = config.algo
    spec = spaces.shapes
    transition_bytes = _estimate_transition_bytes(config, spaces) / world_size
    estimates: dict[str, float] = {}
    batch_size = 0
    if isinstance(algo, ReplaySettings):
        estimates["algo.buffer_size: the replay buffer"] = algo.buffer_size * transition_bytes
        batch_size = algo.batch_size
    elif isinstance(algo, RolloutSettings):
        stored_count = 2 * algo.rollout_steps  # raw, and normalized
        estimates["algo.rollout_steps: a rollout"] = stored_count * transition_bytes
        batch_size = min(algo.batch_size or algo.rollout_steps, algo.rollout_steps)
    if isinstance(algo, A2CSettings):
        critic = make_architecture(algo.critic.resolve_network_settings(config.net), spec, 1)
        estimates["algo.critic.hidden: the critic"] = critic.parameter_count * BYTES_PER_PARAMETER

    output_count = spec.count_joint_actions() if isinstance(algo, ReplaySettings) else spec.actions
    network = make_architecture(config.net, spec, output_count)
    network_copies, batch_copies = algo.get_memory_multipliers()
    parameter_count = network_copies * network.parameter_count
    activation_count = batch_copies * batch_size * sum(network.sizes) / world_size
    estimates["net.hidden: the network"] = parameter_count * BYTES_PER_PARAMETER
    estimates["algo.batch_size: a batch"] = activation_count * BYTES_PER_ACTIVATION
    return estimates


def _estimate_transition_bytes(config: Config, spaces: SpaceCodec) -> int:
    spec = spaces.shapes
    if not spec.pixels:
        if isinstance(config.algo, ReplaySettings):
            packer = make_packer(config.algo, spaces)
            columns = allocate_transitions(1, packer.size, packer.dtype)
        else:
            columns = allocate_transitions(1, spec.inputs, spaces.encode.dtype)
        return sum(column.nbytes for column in columns)
    if not isinstance(config.algo, ReplaySettings):
        return spec.inputs
    frame_count = count_frames(spec)
    new_bytes = spec.inputs // (frame_count if frame_count > MAX_COLOR_CHANNELS else 1)
    return FRAME_OVERHEAD_BYTES + (0 if config.algo.buffer_folder else new_bytes)
