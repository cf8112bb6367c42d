"""Training with `net.backend=graph`. Each test runs on the CPU, and on a GPU if there is one."""

import logging

import numpy as np
import pytest
import torch
from support.helpers import (
    Q_METHODS,
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_OVERRIDES,
    all_accelerators,
    assert_same_run,
    needs_gpu,
    read_checkpoint,
    read_csv_rows,
    read_summary,
)
from torch.utils._pytree import tree_leaves, tree_map_only

from inferl import TrainingError, build_experiment, resume, train
from inferl.datamodules.interface import StoredBatch, load_batch
from inferl.modules.backend.graphs import trace_function
from inferl.modules.dqn import DQN
from inferl.modules.optimization.graph_update import _split_batch

IMAGES = {"env.id": "toy_envs:Spot-v0", "net.conv": [[4, 3, 2]]}
SCHEDULES = {"optim.decay_steps": 60, "optim.clip_norm": 0.1}
ENSEMBLE = {"algo": {"members": 2, "bootstrap": 0.7, "random_prior": 1, "target_draw": "row"}}
CONTINUOUS = {"env.id": "Pendulum-v1", "env.max_episode_steps": 20, "algo.entropy_bonus": 0.01}
TABLE = {"env.id": "FrozenLake-v1", "algo.data": "table", "algo.batch_size": 64}
CASES = {
    "dqn": ("dqn", SCHEDULES, {"algo.tau": 0.3, "algo.target_every": 2, "algo.train_every": 3}),
    "ddqn": ("ddqn", IMAGES, {"algo.n_step": 3, "env.num_envs": 2, "algo.loss": "clamp"}),
    "vdqn": ("vdqn",),
    "dvdqn": ("dvdqn", ENSEMBLE, SCHEDULES),
    "tabular": ("tabular", TABLE, {"net.hidden": []}),
    "a2c": ("a2c", CONTINUOUS, {"algo.squash_mean": True}),
    "ppo": ("ppo", SCHEDULES),
    "reinforce": ("reinforce", CONTINUOUS),
    "cem": ("cem",),
}


def get_arguments(name):
    preset, *overrides = CASES[name]
    small = SMALL_POLICY_OVERRIDES.get(preset, SMALL_RUN_OVERRIDES)
    return preset, small, *overrides, {"net.backend": "graph", "diagnostics.every": None}


@pytest.fixture(autouse=True)
def _forbid_fallback(caplog):
    yield
    records = caplog.get_records("call")
    assert not [record for record in records if record.getMessage().startswith("Not using")]


def test_cases_cover_every_algorithm():
    assert CASES.keys() == {*Q_METHODS, *SMALL_POLICY_OVERRIDES}


@pytest.mark.parametrize("name", CASES)
def test_update_and_acting_trace_on_fake_tensors(name):
    """A fake tensor has no values, so a host read or a data-dependent shape raises an error."""
    preset, *overrides = get_arguments(name)
    depth = {} if name in ("dqn", "tabular") else {"net.hidden": [8]}  # tracing is slow
    module, datamodule = build_experiment(preset, [*overrides, depth, {"steps": 1000}])
    module.setup_backend()
    module.make_learners(module.configure_optimizers(), distributed=False)
    datamodule.setup("fit")
    batches = (item for _ in range(1000) for item in datamodule.generate_batches(module))
    batch, progress = next(batches)
    datamodule.teardown("fit")
    assert isinstance(batch, StoredBatch) == (name not in ("tabular", "reinforce", "cem"))

    observations = torch.tensor(load_batch(batch).observation[:2])
    keys = [torch.arange(2, device="meta")]
    traces = [
        (module.compute_exploration_outputs, (observations, torch.arange(2))),
        (lambda: module.learn(batch, progress), ()),  # episodes vary in length, and run eagerly
    ]
    if module.supports_graphs:
        assemble, arrays = _split_batch(batch)
        inputs = (torch.tensor([40, 1, 7]), *map(torch.tensor, arrays))
        update = module.run_update._compute_and_apply
        traces[1] = (lambda *tensors: update(*assemble(*tensors)), inputs)
    initial_parameters = module.online.flat.clone()
    for function, arguments in traces:
        trace = trace_function(function, arguments)
        assert not module.supports_graphs or not list_host_copies(trace.module.graph)
        assert torch.equal(module.online.flat, initial_parameters)
        torch.compile(trace.module, fullgraph=True, backend="eager")(*tree_leaves(arguments))
    assert not torch.equal(module.online.flat, initial_parameters)
    torch.compiler.reset()

    # A GPU rejects operands that are left on the CPU, and so does the meta device.
    module.to("meta").setup_backend()
    module.make_learners(module.configure_optimizers(), distributed=False)
    assert module.compute_exploration_outputs(observations.to("meta"), *keys).is_meta
    if module.supports_graphs:
        fields, counters = tree_map_only(torch.Tensor, lambda x: x.to("meta"), assemble(*inputs))
        module.run_update._compute_and_apply(fields, counters)
    else:
        module.learn(batch, progress)
    assert module.metric_sums.is_meta


def list_host_copies(graph):
    """Return the uses of tensors made from host data, which a CUDA graph cannot capture."""
    constants = graph.find_nodes(op="call_function", target=torch.ops.aten.lift_fresh_copy.default)
    users = (user for constant in constants for user in constant.users)
    return [user for user in users if user.target != torch.ops.aten.fill_.Tensor]


@all_accelerators
@pytest.mark.parametrize("name", ["dqn", "dvdqn", "ppo"])
def test_graph_matches_numba(name, accelerator):
    arguments = (*get_arguments(name), {"steps": 100, "eval.every": None})
    expected = train(*arguments, {"net.backend": "compiled"})
    actual = train(*arguments, {"trainer.accelerator": accelerator})
    torch.testing.assert_close(
        *(read_checkpoint(run)["state_dict"] for run in (actual, expected)),
        atol=2e-4,
        rtol=0,
        check_device=False,
    )
    for rows in zip(
        *(read_csv_rows(run / "metrics.csv") for run in (actual, expected)), strict=True
    ):
        actual_row, expected_row = ({k: float(v) for k, v in row.items() if v} for row in rows)
        assert actual_row == pytest.approx(expected_row, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "accelerator"),
    [
        *((name, "cpu") for name in ("ddqn", "a2c")),
        *(pytest.param(name, "gpu", marks=needs_gpu) for name in CASES),
    ],
)
def test_graph_resumes_exactly(name, accelerator):
    """The runs record their graphs at different steps, so recording must leave no trace."""
    arguments = (*get_arguments(name), {"trainer.accelerator": accelerator})
    expected = train(*arguments, {"diagnostics.every": 70}, steps=160)
    assert read_summary(expected)["updates"] > 2
    actual = resume(train(*arguments, {"diagnostics.every": 70}, steps=126), steps=160)
    assert_same_run(actual, expected)


@all_accelerators
def test_graph_diagnostics_match_eager_and_leave_training_unchanged(accelerator):
    arguments = (*get_arguments("dqn"), {"trainer.accelerator": accelerator, "steps": 50})
    plain = train(*arguments)
    diagnosed, eager = (
        train(*arguments, {"diagnostics.every": 20, "net.backend": backend})
        for backend in ("graph", "torch")
    )
    states = [read_checkpoint(run)["state_dict"] for run in (plain, diagnosed)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    actual, expected = (read_csv_rows(run / "metrics.csv")[-1] for run in (diagnosed, eager))
    for key in ("interference", "target_alignment", "energy_output", "loss"):
        assert float(actual[key]) == pytest.approx(float(expected[key]), rel=1e-2)


@all_accelerators
def test_buffer_too_large_for_device_trains_identically(accelerator, monkeypatch, caplog):
    arguments = (*get_arguments("ddqn"), {"trainer.accelerator": accelerator, "steps": 60})
    expected = train(*arguments)
    monkeypatch.setattr("inferl.datamodules.buffers.device_storage.get_free_memory", lambda _: 1e4)
    with caplog.at_level(logging.INFO, "inferl"):
        assert_same_run(train(*arguments), expected)
    assert "stays in host memory" in caplog.text


@all_accelerators
def test_graph_divergence_keeps_last_checkpoint(accelerator):
    overrides = {"trainer.accelerator": accelerator, "checkpoint.every": 10, "out": "run"}
    with pytest.raises(TrainingError, match="diverged: non-finite gradient"):
        train(*get_arguments("vdqn"), overrides, {"optim": {"name": "sgd", "lr": 1e3}}, steps=400)
    checkpoint = read_checkpoint("run")
    assert read_summary("run")["diverged"]
    assert checkpoint["metric_sums"].isfinite().all()
    assert checkpoint["state_dict"]["online.flat"].isfinite().all()


@pytest.mark.parametrize("opts_in", [False, True])
def test_subclass_receives_tensors_only_if_it_opts_in(opts_in):
    received_types = set()

    def targets(self, batch, counters):
        received_types.add((type(batch.reward), type(counters.updates)))
        return batch.reward

    namespace = {"targets": targets, "__module__": __name__}
    subclass = type("Myopic", (DQN,), namespace | ({"supports_graphs": True} if opts_in else {}))
    overrides = {"algo.name": subclass, "net.backend": "graph", "rule.name": "bp"}
    run = train("dqn", SMALL_RUN_OVERRIDES, overrides, steps=33)
    assert read_summary(run)["updates"] == 4
    assert ((np.ndarray, int) in received_types) != opts_in
    assert ((torch.Tensor, torch.Tensor) in received_types) == opts_in
