"""Compares the solvers and the variants of predictive coding at several depths.

python benchmarks/solver_variants.py [SEED_COUNT]

Each arm trains on CartPole. Its products, energy and cosine are then measured on the network and
the replay buffer of backprop's first seed, so that all arms of one depth see the same batches.
"""

import sys
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
from common import build_trial, print_table, train_trials
from timing.solver_convergence import sample_replay_batches

from inferl import load_agent
from inferl.app.reporting.metrics import SUMMARY_METRICS
from inferl.app.reporting.run_record import RunRecord
from inferl.datamodules.interface import TrainingCounters
from inferl.modules.backend import ops
from inferl.modules.objectives.losses import ActionValueLoss
from inferl.modules.optimization.snapshot import capture_snapshot, compute_gradient_cosines
from inferl.modules.rules.inspection import sum_step_gradients
from inferl.modules.rules.registry import list_effective_keys, make_rule, make_rule_settings

DEPTHS = (3, 8, 32)  # weight layers
WIDTH = 32
TASK = (
    "ddqn/cartpole steps=16000 optim.decay_steps=16000 algo.epsilon.decay=4000 algo.batch_size=32 "
    "algo.train_every=8 net.activation=tanh net.init=lecun diagnostics.every=None"
)
MUPC = "net.mupc=true optim.lr=0.1"  # its weights have unit variance, so they need larger steps
ARMS = {
    "Backprop": "rule.name=bp",
    "`sequential`": "",
    "8 sweeps": "rule.sweeps=8",
    "Settled gates": "rule.gates=settled",
    "Matched precisions": "rule.precisions=matched",
    "`centred`": "rule.name=centred",
    "`gradient`": "rule.solver=gradient",
    "`momentum`": "rule.solver=momentum",
    "`alm`": "rule.solver=alm",
    "`ipc`": "rule.name=ipc",
    "Backprop, 8 times the updates": "rule.name=bp algo.gradient_steps=8",  # as many as ipc's steps
    "`equilibrium`": "rule.solver=equilibrium",
    "`linearised`": "rule.solver=linearised",
    "μPC, backprop": f"{MUPC} rule.name=bp",
    "μPC, `sequential`": MUPC,
}
PRODUCTS = ("apply_linear", "matmul_transposed", "write_linear_gradient")


def load_snapshot(trial):
    """Return the last network of `trial` in float64, with a batch from its buffer."""
    module = load_agent(trial.directory.path).module
    (batch,) = sample_replay_batches(trial.directory, batch_count=1, batch_size=64)
    targets = module.targets(batch, TrainingCounters())
    loss = ActionValueLoss(batch.action, targets, np.ones(len(targets)), np.inf)
    return capture_snapshot(module.online.double(), batch.observation, loss)


def count_products(snapshot, settings) -> float:
    """Count one update's matrix products. One on a part of the batch counts as that fraction."""
    _, network, inputs, loss, _ = snapshot
    with ExitStack() as stack:
        mocks = [stack.enter_context(patch.object(ops, n, wraps=vars(ops)[n])) for n in PRODUCTS]
        sum_step_gradients(make_rule(settings), network, inputs, loss, len(network.parameters))
    return sum(len(call.args[0]) for mock in mocks for call in mock.call_args_list) / len(inputs)


def compute_energy(snapshot, settings) -> float:
    _, network, inputs, loss, _ = snapshot
    gradient = torch.empty_like(network.parameters)
    return make_rule(settings).write_gradients(network, inputs, loss, gradient)[1].item()


def format_energy_gap(snapshot, settings) -> str:
    """Format the energy's excess over the minimum for the same gates and precisions."""
    keys = list_effective_keys(settings)
    if settings.name != "pc" or settings.solver == "alm":  # these do not minimize that energy
        return ""
    if settings.precisions == "matched":
        reference = replace(settings, sweeps=50)
    elif ("gates" in keys and settings.gates == "feedforward") or settings.solver == "linearised":
        reference = make_rule_settings(solver="linearised")
    else:
        reference = make_rule_settings(solver="equilibrium", sweeps=300, tolerance=0.0)
    energy, minimum = (compute_energy(snapshot, item) for item in (settings, reference))
    return f"{energy / minimum - 1:,.0%}"


def format_return(trials) -> str:
    metric = SUMMARY_METRICS["final_return"]
    if diverged_count := sum(not trial.read_final_summary() for trial in trials):
        return f"{diverged_count} diverged"
    returns = [metric.compute_value(RunRecord(trial.directory)) for trial in trials]
    return f"{np.mean(returns):.0f} ({min(returns):.0f} to {max(returns):.0f})"


def main(seed_count: str = "3") -> None:
    trials = {
        (label, depth): [
            build_trial(f"{TASK} net.hidden=[{f'{WIDTH},' * (depth - 1)}] {overrides}", seed)
            for seed in range(int(seed_count))
        ]
        for label, overrides in ARMS.items()
        for depth in DEPTHS
    }
    pending = [trial for arm in trials.values() for trial in arm if not trial.read_final_summary()]
    train_trials(pending, allow_divergence=True)
    rows = []
    for label, overrides in ARMS.items():
        cells = []
        for depth in DEPTHS:
            reference_label = "μPC, backprop" if MUPC in overrides else "Backprop"
            snapshot = load_snapshot(trials[reference_label, depth][0])
            settings = trials[label, depth][0].config.rule
            is_backprop = settings.name == "bp"
            cosine = compute_gradient_cosines(snapshot, settings)["gradient_cosine"]
            cells.append(
                [
                    f"{count_products(snapshot, settings):,.0f}",
                    format_energy_gap(snapshot, settings),
                    "1" if is_backprop else f"{cosine:.2f}",
                    format_return(trials[label, depth]),
                ]
            )
        rows.append([label, *(" / ".join(filter(None, c)) for c in zip(*cells, strict=True))])
    print_table(["Arm", "Products", "Excess energy", "Cosine", "Final return"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
