import numpy as np
import pytest
import torch
from support.helpers import all_accelerators, make_backend

from inferl.modules.backend.graphs import GraphFunction


def make_graph(function, accelerator):
    backend = make_backend("cuda" if accelerator == "gpu" else "torch")
    state = torch.zeros(3, dtype=torch.float64, device=backend.device)
    graph = GraphFunction(lambda *inputs: function(state, *inputs), backend, "a test", fuse=False)
    return graph, state


@all_accelerators
def test_each_call_has_one_effect_and_runs_no_python(accelerator):
    python_calls = []

    def accumulate(state, rows, scale):
        python_calls.append(rows.shape)
        return state.add_(1).add_(scale * rows.sum(0)).square()

    graph, state = make_graph(accumulate, accelerator)
    rng = np.random.default_rng(0)
    expected = np.zeros(3)
    for index, row_count in enumerate([1, 5] * 10):
        if index == 2:
            python_calls.clear()
        rows = rng.integers(255, size=(row_count, 3), dtype=np.uint8)
        expected += 1 + index * rows.sum(0)
        assert graph(rows, np.array(index)).tolist() == (expected**2).tolist()
    assert state.tolist() == expected.tolist()
    assert not python_calls


@all_accelerators
@pytest.mark.parametrize("fault", ["host read", "dynamic shape", "python state"])
def test_unrecordable_function_runs_eagerly_with_warning(fault, accelerator, caplog):
    factors = []

    def add_values(state, values):
        factors.append(len(factors) + 1 if fault == "python state" else 1)
        if fault == "dynamic shape":
            values = values[values > 0]
        state.add_(factors[-1] * (values.sum().item() if fault == "host read" else values.sum()))

    graph, state = make_graph(add_values, accelerator)
    graph(np.array([1.0, 0.0]))
    graph(np.array([3.0, 4.0]))
    assert state.tolist() == [factors[-2] + 7 * factors[-1]] * 3
    assert "Not using a graph for a test" in caplog.text
