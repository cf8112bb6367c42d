"""Seed derivation for a run's RNGs, and control of the global RNGs that environments may use."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
import torch


class SeedStream(IntEnum):
    """The purposes that get independent seeds. Changing a value changes the results of runs."""

    WEIGHTS = 0
    EXPERIENCE = 1
    GLOBAL = 2
    VALIDATION = 3
    EVALUATION = 4
    TABLE = 5


def derive_seed(seed: int, stream: SeedStream, *keys: int) -> int:
    """Return a 32-bit seed that is independent for each `stream` and sequence of `keys`."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, *keys))
    return int(sequence.generate_state(1)[0])


def seed_global_rngs(seed: int) -> None:
    """Seed the global RNGs of Python, NumPy and torch, on all devices."""
    seed_cpu_rngs(seed)
    torch.manual_seed(seed)


def seed_cpu_rngs(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def seed_preserved_rngs(seed: int) -> None:
    """Seed only the RNGs that `preserve_global_rng_state` restores."""
    seed_cpu_rngs(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


@contextmanager
def seed_construction(run_seed: int) -> Iterator[None]:
    """Temporarily seed the global RNGs as they are when training constructs an environment."""
    with preserve_global_rng_state():
        seed_preserved_rngs(derive_seed(run_seed, SeedStream.GLOBAL, 0, 0))
        yield


def get_global_rng_state() -> dict[str, Any]:
    """Return the state of the global CPU RNGs, in types that a weights-only checkpoint allows."""
    algorithm, keys, *other_fields = np.random.get_state()
    numpy_state = (algorithm, np.asarray(keys).tolist(), *other_fields)
    return {"python": random.getstate(), "numpy": numpy_state, "torch": torch.get_rng_state()}


def set_global_rng_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])


@contextmanager
def preserve_global_rng_state() -> Iterator[None]:
    """Restore the global RNGs on exit: a run seeds them, and its caller may also use them."""
    state = get_global_rng_state()
    cuda_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    try:
        yield
    finally:
        set_global_rng_state(state)
        torch.cuda.set_rng_state_all(cuda_states)
