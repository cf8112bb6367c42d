"""Measures the accuracy and the speed of the inference solvers on trained ReLU networks.

A sample's converged energy is the lower of two long float64 runs: the gradient solver's, and the
equilibrium solver's with zero tolerance.
"""

import math
import timeit
from argparse import Namespace
from collections.abc import Callable

import numpy as np
import torch
from common import print_table, train_arms

from inferl import load_agent
from inferl.app.artifacts.checkpoint_io import load_checkpoint
from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.training.trainer import limit_threads
from inferl.datamodules.buffers.ring_buffer import load_rows_chronologically
from inferl.datamodules.interface import TrainingCounters, Transitions
from inferl.modules.backend.dispatch import Backend
from inferl.modules.backend.portable import portable
from inferl.modules.dqn import compute_clamped_targets
from inferl.modules.networks.network import run_forward_pass
from inferl.modules.objectives.losses import ActionValueLoss, SquaredErrorLoss
from inferl.modules.rules.predictive_coding import EnergyFunction
from inferl.modules.rules.registry import make_rule_settings, make_solver
from inferl.modules.rules.settings import RuleSettings

ARMS = [
    "ddqn steps=3000",
    "ddqn steps=20000",
    "ddqn/cartpole",
    "ddqn/acrobot",
    "ddqn/mountaincar",
    "ddqn env.id=Seaquest-ramNoFrameskip-v4 steps=6000 algo.train_every=2",  # 18 actions
]
BATCH_COUNT = 8
BATCH_SIZE = 64
MAX_EXCESS_ENERGY = 0.01
EQUILIBRIUM_SETTINGS = make_rule_settings(solver="equilibrium")
REFERENCE_SETTINGS = [
    make_rule_settings(solver="gradient", steps=10_000),
    make_rule_settings(solver="equilibrium", sweeps=1000, tolerance=0.0),
]
INFERENCE_RATES = (2 ** -np.arange(0, 12, 0.5)).tolist()
STEP_COUNTS = [2**exponent for exponent in range(3, 10)]


@portable
def compute_energies(solver, network, inputs, loss):
    """Return each sample's energy after inference. Shape [batch]."""
    energy_function = EnergyFunction(network, network.forward_layer(0, inputs), loss)
    feedforward = run_forward_pass(network, energy_function.first_prediction)
    return solver.minimize_energy(energy_function, feedforward).energy


def sample_replay_batches(
    directory: RunDirectory, batch_count: int, batch_size: int
) -> list[Transitions]:
    rank_state = load_checkpoint(directory.last_checkpoint_path)["ReplayDataModule"]["ranks"][0]
    transitions = load_rows_chronologically(rank_state["buffer"]["storage"])
    rng = np.random.default_rng(0)
    return [
        Transitions(*(column[indices] for column in transitions))
        for indices in rng.integers(len(transitions.reward), size=(batch_count, batch_size))
    ]


class SolverBenchmarkCase:
    """Batches from a finished run's replay buffer, with its last network."""

    def __init__(self, directory: RunDirectory, *, use_clamp_loss: bool) -> None:
        self._module = load_agent(directory.path).module
        self._use_clamp_loss = use_clamp_loss
        self._batches = sample_replay_batches(directory, BATCH_COUNT, BATCH_SIZE)
        energies = [
            self._build_inference(settings, torch.float64)() for settings in REFERENCE_SETTINGS
        ]
        self._converged_energies = np.min(energies, axis=0).sum(axis=1)

    def compute_excess_energy(self, settings: RuleSettings) -> np.ndarray:
        """Return each batch's energy divided by its converged energy, minus 1."""
        energies = np.sum(self._build_inference(settings)(), axis=1)
        return np.nan_to_num(energies / self._converged_energies - 1, nan=np.inf)

    def is_converged(self, settings: RuleSettings) -> bool:
        return self.compute_excess_energy(settings).mean() < MAX_EXCESS_ENERGY

    def measure_seconds(self, settings: RuleSettings) -> float:
        """Return the seconds of inference per batch."""
        return min(timeit.repeat(self._build_inference(settings), number=1, repeat=5)) / BATCH_COUNT

    def _build_inference(
        self, settings: RuleSettings, dtype: torch.dtype = torch.float32
    ) -> Callable[[], list[np.ndarray]]:
        """Return a function that runs inference on every batch, and returns the energies."""
        backend = Backend(torch.device("cpu"), dtype, compiled=True)
        parameters = self._module.online
        network = parameters.architecture.make_network(backend.as_float_array(parameters.values))
        solver = make_solver(settings)
        sample_weights = np.ones(BATCH_SIZE)
        inputs_and_losses = []
        for batch in self._batches:
            inputs = backend.as_float_array(batch.observation)
            targets = self._module.targets(batch, TrainingCounters())
            if self._use_clamp_loss:
                outputs = backend.call(
                    compute_clamped_targets, network, inputs, batch.action, targets
                )
                loss = SquaredErrorLoss(outputs, sample_weights)
            else:
                loss = ActionValueLoss(batch.action, targets, sample_weights, math.inf)
            inputs_and_losses.append((inputs, loss))
        return lambda: [
            backend.call(compute_energies, solver, network, inputs, loss)
            for inputs, loss in inputs_and_losses
        ]


def compute_speedup(case: SolverBenchmarkCase) -> list[str]:
    """Bound the equilibrium solver's speed-up over the gradient solver from below.

    Returns:
        The table cells: the equilibrium solver's milliseconds, the largest step count at which no
        fixed rate converges, and the ratio of their durations.
    """
    assert case.is_converged(EQUILIBRIUM_SETTINGS)
    unconverged_settings = make_rule_settings(solver="gradient", steps=0)
    for step_count in STEP_COUNTS:
        candidates = [
            make_rule_settings(solver="gradient", steps=step_count, rate=rate, rate_control="fixed")
            for rate in INFERENCE_RATES
        ]
        if any(map(case.is_converged, candidates)):
            break
        unconverged_settings = candidates[-1]
    seconds = case.measure_seconds(EQUILIBRIUM_SETTINGS)
    return [
        f"{1e3 * seconds:.2f}",
        f"> {unconverged_settings.steps}",
        f"> {case.measure_seconds(unconverged_settings) / seconds:.0f}",
    ]


def _format_excess(excess: np.ndarray) -> str:
    return f"{excess.mean():.1%} ({excess.max():.1%})"


def benchmark_solvers(options: Namespace) -> None:
    arms = [f"{arm} rule.solver=equilibrium" for arm in ARMS]
    accuracy_rows = []
    speed_rows = []
    with limit_threads(1):
        for arm, (trial,) in train_arms(arms, range(1)).items():
            case = SolverBenchmarkCase(trial.directory, use_clamp_loss=False)
            clamp_case = SolverBenchmarkCase(trial.directory, use_clamp_loss=True)
            accuracy_rows.append(
                [
                    arm,
                    _format_excess(case.compute_excess_energy(EQUILIBRIUM_SETTINGS)),
                    _format_excess(clamp_case.compute_excess_energy(EQUILIBRIUM_SETTINGS)),
                    f"{case.compute_excess_energy(make_rule_settings(solver='gradient')).mean():,.0%}",
                ]
            )
            speed_rows.append([arm, *compute_speedup(case)])
    header = ["Network", "Equilibrium solver", "With the clamp loss", "Gradient solver, 32 steps"]
    print_table(header, accuracy_rows)
    header = ["Network", "Equilibrium solver, ms", "Gradient solver's steps", "Speed-up"]
    print_table(header, speed_rows)
