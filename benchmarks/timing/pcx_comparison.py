"""Compares one update of the gradient solver with PCX's jitted one, and with the peak FLOPS."""

import os
import subprocess
import tempfile
import timeit
from argparse import Namespace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from common import print_table
from scipy.stats import gmean

from inferl.app.training.trainer import limit_threads
from inferl.datamodules.interface import TrainingCounters
from inferl.modules.backend.dispatch import Backend
from inferl.modules.networks.architecture import SequentialArchitecture
from inferl.modules.networks.parameters import FlatParameters
from inferl.modules.objectives.losses import SquaredErrorLoss
from inferl.modules.optimization.learner import Learner
from inferl.modules.optimization.optimizers import make_optimizer
from inferl.modules.rules.registry import make_rule_settings
from inferl.modules.settings import OptimSettings


class UpdateShape(NamedTuple):
    layer_sizes: list[int]
    batch_size: int
    inference_steps: int

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.layer_sizes))}, {self.batch_size}, {self.inference_steps}"

    def count_flops(self) -> int:
        """Count the forward pass, the gradient, and two products per step after the first layer."""
        first_layer, *other_layers = (
            2 * self.batch_size * inputs * outputs for inputs, outputs in pairwise(self.layer_sizes)
        )
        return 2 * first_layer + (2 * self.inference_steps + 2) * sum(other_layers)


SHAPES = [
    UpdateShape([4, 128, 128, 2], 64, 32),
    UpdateShape([64, 128, 128, 4], 256, 128),
    UpdateShape([17, 64, 64, 6], 64, 32),
    UpdateShape([4, 64, 64, 2], 1, 32),
    UpdateShape([128, *[256] * 5, 6], 64, 32),
]
INFERENCE_RATE = 0.05
LEARNING_RATE = 1e-3
REPEAT_COUNT = 10
CALLS_PER_REPEAT = 5
# PCX gets the faster of XLA's two CPU runtimes on each shape.
XLA_RUNTIME_FLAGS = ["--xla_cpu_use_thunk_runtime=true", "--xla_cpu_use_thunk_runtime=false"]


def measure_inferl(shape: UpdateShape, rate_control: str, path: Path) -> tuple[float, np.ndarray]:
    """Save the case to `path` for PCX, and time inferl's update on it.

    Returns:
        The seconds per update, and the first update's change to the first layer's weights.
    """
    generator = torch.Generator().manual_seed(0)
    architecture = SequentialArchitecture(shape.layer_sizes, "relu")
    parameters = FlatParameters(
        architecture, architecture.initialize_parameters(generator, "torch")
    )
    parameters.setup_backend(Backend(torch.device("cpu"), torch.float32, compiled=True))
    inputs = torch.randn(shape.batch_size, shape.layer_sizes[0], generator=generator).numpy()
    target = torch.randn(shape.batch_size, shape.layer_sizes[-1], generator=generator).numpy()

    layer_count = len(shape.layer_sizes) - 1
    arrays = {}  # views of the only ensemble member's parameters
    for layer in range(layer_count):
        weight, bias = parameters.network.get_layer_parameters(parameters.values, layer)
        arrays |= {f"w{layer}": weight[0], f"b{layer}": bias[0]}
    np.savez(
        path,
        inputs=inputs,
        target=target,
        steps=shape.inference_steps,
        rate=INFERENCE_RATE,
        lr=LEARNING_RATE,
        depth=layer_count,
        repeats=REPEAT_COUNT,
        **arrays,
    )

    learner = _build_learner(parameters, shape.inference_steps, rate_control)
    loss = SquaredErrorLoss(target, np.ones(shape.batch_size))
    run_update = partial(learner.update, inputs, loss, TrainingCounters())
    initial_weight = arrays["w0"].copy()
    run_update()
    weight_change = arrays["w0"] - initial_weight
    durations = timeit.repeat(run_update, number=CALLS_PER_REPEAT, repeat=REPEAT_COUNT)
    return min(durations) / CALLS_PER_REPEAT, weight_change


def _build_learner(parameters: FlatParameters, step_count: int, rate_control: str) -> Learner:
    rule = make_rule_settings(
        solver="gradient",
        presynaptic="settled",
        steps=step_count,
        rate=INFERENCE_RATE,
        rate_control=rate_control,
    )
    optim = OptimSettings(name="sgd", lr=LEARNING_RATE)
    optimizer = make_optimizer(optim, parameters.flat)
    metric_sums = torch.zeros(4, dtype=torch.float64)  # loss, energy, gradient norm, update count
    return Learner(
        parameters, rule, optim, optimizer, metric_sums, distributed=False, graphed=False
    )


def measure_pcx(python: str, paths: list[Path], runtime_flag: str) -> list[float]:
    """Return PCX's seconds per update on each case. JAX has no thread limit, so pin one core."""
    core = str(min(os.sched_getaffinity(0)))
    command = ["taskset", "-c", core, python, Path(__file__).with_name("pcx_baseline.py"), *paths]
    variables = {
        "XLA_FLAGS": f"{runtime_flag} --xla_cpu_multi_thread_eigen=false",
        "JAX_PLATFORMS": "cpu",
    }
    return list(map(float, subprocess.check_output(command, env=os.environ | variables).split()))


def measure_peak_flops(size: int = 1024) -> float:
    """Return the FLOPS of a large matrix product, in the faster of NumPy's BLAS and torch's."""
    square = torch.randn(size, size)
    seconds = min(
        min(timeit.repeat(lambda matrix=matrix: matrix @ matrix, number=1, repeat=20))
        for matrix in (square, square.numpy())
    )
    return 2 * size**3 / seconds


def _assert_same_update(weight_change: np.ndarray, path: Path) -> None:
    """Check inferl's change to the first layer against the one that PCX saved beside `path`."""
    expected_change = np.load(f"{path}.first-layer.npy") - np.load(path)["w0"]
    assert np.linalg.norm(weight_change - expected_change) < 0.01 * np.linalg.norm(expected_change)


def benchmark_updates(options: Namespace) -> None:
    if not options.pcx:
        print("Skipping pcx: pass --pcx PYTHON, an interpreter that has pcx installed.\n")
        return
    rows = []
    speedups = []
    with tempfile.TemporaryDirectory() as directory, limit_threads(1):
        paths = [Path(directory, f"{index}.npz") for index in range(len(SHAPES))]
        measurements = [
            {control: measure_inferl(shape, control, path) for control in ("fixed", "backtrack")}
            for shape, path in zip(SHAPES, paths, strict=True)
        ]
        pcx_durations = np.min(
            [measure_pcx(options.pcx, paths, flag) for flag in XLA_RUNTIME_FLAGS], axis=0
        )
        peak_flops = measure_peak_flops()
        for shape, path, measurement, pcx_seconds in zip(
            SHAPES, paths, measurements, pcx_durations, strict=True
        ):
            fixed_seconds, weight_change = measurement["fixed"]
            backtrack_seconds, _ = measurement["backtrack"]
            _assert_same_update(weight_change, path)
            durations = (fixed_seconds, pcx_seconds)
            speedups.append([pcx_seconds / fixed_seconds, pcx_seconds / backtrack_seconds])
            rows.append(
                [
                    shape,
                    *(f"{1e3 * seconds:.2f}" for seconds in durations),
                    *(f"{shape.count_flops() / seconds / peak_flops:.0%}" for seconds in durations),
                    *(f"{speedup:.1f}" for speedup in speedups[-1]),
                ]
            )
    rows.append(["Geometric mean", *[""] * 4, *(f"{speedup:.1f}" for speedup in gmean(speedups))])
    header = ["Layers, batch, steps", "inferl, ms", "PCX, ms", "inferl, % of peak"]
    print_table([*header, "PCX, % of peak", "Times PCX", "With backtracking"], rows)
    print(f"The peak is {peak_flops / 1e9:.0f} GFLOPS.\n")
