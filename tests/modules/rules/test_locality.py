import pytest

from inferl.modules.rules.locality import is_local, record_layer_reads
from inferl.modules.rules.registry import make_rule_settings, make_solver


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"sweeps": 9},
        {"gates": "settled"},
        {"solver": "gradient", "rate_control": "fixed", "steps": 8},
        {"solver": "gradient", "rate_control": "fixed", "steps": 8, "gates": "feedforward"},
        {"solver": "momentum", "steps": 8},
        {"solver": "alm", "steps": 8},
    ],
    ids=str,
)
def test_local_solver_reads_only_adjacent_layers(settings):
    reads = record_layer_reads(make_solver(make_rule_settings(**settings)))
    assert reads == {0: {0, 1}, 1: {0, 1, 2}, 2: {1, 2, 3}, 3: {2, 3, 4}, 4: {3, 4}}


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "equilibrium"},
        {"solver": "linearised"},
        {"solver": "gradient", "steps": 8},  # backtracking compares the total energy
        {"precisions": "matched"},  # each precision is a product over the layers above
    ],
    ids=str,
)
def test_nonlocal_solver_is_detected(settings):
    solver = make_solver(make_rule_settings(**settings))
    assert not is_local(solver)
    assert 4 in record_layer_reads(solver)[0]
