"""Run under torchrun: each rank learns from its shard of one batch, and saves the gradients."""

from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist

from inferl.app.config.loading import load_config
from inferl.app.training.builders import build_module
from inferl.app.training.probing import probe_spaces
from inferl.datamodules.interface import Episodes, Minibatch, TrainingCounters, Transitions

BATCH_SIZE = 9  # the shards are unequal


def make_batch_shard(module, name, rows):
    random = np.random.default_rng(0)
    inputs, *_, actions = module.online.architecture.sizes
    states, scalars = random.normal(size=(2, BATCH_SIZE, inputs)), random.random((3, BATCH_SIZE))
    action = random.integers(actions, size=BATCH_SIZE)
    if getattr(module, "continuous", False):
        action = random.normal(size=(BATCH_SIZE, actions))
    if name in ("cem", "reinforce"):
        # The only elite episode has one step, so the second rank has no row of it.
        time, returns = np.array([0, 1, 2, 0, 0, 1, 2, 3, 4]), scalars[0] + 9 * (np.arange(9) == 3)
        return Episodes(states[0], action, returns, time, rows)
    if name in ("a2c", "ppo"):
        old_log_prob = module.compute_log_probs(states[0], action) + 0.6 * scalars[1] - 0.3
        columns = states[0], action, scalars[0] - 0.5, old_log_prob, scalars[2]
        return Minibatch(*(column[rows] for column in columns), BATCH_SIZE)
    columns = states[0], action, *scalars[:2], states[1], np.arange(BATCH_SIZE)
    return Transitions(*(column[rows] for column in columns))


def compute_gradients(arguments, rows, distributed):
    preset, *overrides = arguments.split()
    common = ["net.hidden=[8,8]", "trainer.precision=64", "net.backend=torch"]
    config = load_config(preset, [common, f"algo.batch_size={BATCH_SIZE}", overrides])
    if not distributed:  # the reference is always eager
        config.net.backend = "torch"
    module = build_module(config, probe_spaces(config))
    module.setup_backend()
    module.make_learners(module.configure_optimizers(), distributed=distributed)
    with patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        module.run_update(make_batch_shard(module, preset, rows), TrainingCounters(steps=1))
    assert config.net.backend != "graph" or all_reduce.call_count == distributed
    gradients = [getattr(module, name).flat.grad.clone() for name in module.optimizer_settings]
    return {"gradients": gradients, "metric_sums": module.metric_sums}


def save_rank_gradients(cases, output_directory):
    shard = slice(dist.get_rank(), None, 2)
    results = {
        arguments: compute_gradients(arguments, shard, distributed=True) for arguments in cases
    }
    torch.save(results, f"{output_directory}/rank{dist.get_rank()}.pt")
