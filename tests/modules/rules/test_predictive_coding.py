import numpy as np
import pytest
from support.backends import all_backends
from support.rule_cases import (
    CONVERGED_SETTINGS,
    SAMPLE_KEYS,
    RuleResult,
    assert_results_close,
    make_random_case,
    run_rule,
)

pytestmark = all_backends


def combine_results(results, combine_gradients):
    """Sum the energies, and apply `combine_gradients` to each layer's list of gradients."""
    energies, weight_gradients, bias_gradients = zip(*results, strict=True)
    return RuleResult(
        sum(energies),
        [combine_gradients(layer) for layer in zip(*weight_gradients, strict=True)],
        [combine_gradients(layer) for layer in zip(*bias_gradients, strict=True)],
    )


@pytest.mark.parametrize("solver", ["sequential", "equilibrium", "gradient"])
@pytest.mark.parametrize("scale", [1, 10, 100])
def test_inference_decreases_energy_at_any_weight_scale(backend_name, solver, scale):
    for seed in range(3):
        case = make_random_case(seed, "relu", "taken_action", scale=scale)
        feedforward_energy = run_rule(backend_name, case, name="bp").energy
        assert run_rule(backend_name, case, solver=solver).energy < feedforward_energy


@pytest.mark.parametrize("solver", ["sequential", "equilibrium", "gradient"])
def test_predictive_coding_matches_backprop_without_hidden_layers(backend_name, solver):
    case = make_random_case(5, "relu", "taken_action", sizes=(4, 3))
    expected = run_rule(backend_name, case, name="bp")
    assert_results_close(run_rule(backend_name, case, solver=solver), expected, 1e-12)


@pytest.mark.parametrize("solver", ["sequential", "equilibrium", "linearised", "gradient"])
def test_microbatch_gradients_sum_to_full_batch_gradient(backend_name, solver):
    case = make_random_case(6, "relu", "taken_action", sample_count=30, scale=3)
    microbatches = [
        case | {key: case[key][rows] for key in SAMPLE_KEYS}
        for rows in (slice(0, 7), slice(7, None))
    ]
    results = [run_rule(backend_name, microbatch, solver=solver) for microbatch in microbatches]
    expected = run_rule(backend_name, case, solver=solver)
    assert_results_close(combine_results(results, sum), expected, 1e-8)


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "bp"},
        {"solver": "gradient"},
        {"solver": "gradient", "rate": 1.0, "rate_control": "halve"},
        {},
        {"solver": "equilibrium"},
        CONVERGED_SETTINGS,
    ],
    ids=str,
)
def test_ensemble_result_matches_separate_members(backend_name, settings):
    cases = [make_random_case(seed, "tanh", "taken_action", scale=0.7) for seed in (7, 8, 9)]
    ensemble = dict(cases[0])
    for key in ("weights", "biases"):
        layers = zip(*(case[key] for case in cases), strict=True)
        ensemble[key] = [np.stack(layer) for layer in layers]
    for key in SAMPLE_KEYS:
        ensemble[key] = np.concatenate([case[key] for case in cases])
    results = [run_rule(backend_name, case, **settings) for case in cases]
    actual = run_rule(backend_name, ensemble, member_count=len(cases), **settings)
    assert_results_close(actual, combine_results(results, np.stack), 1e-6)
