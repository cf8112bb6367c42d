import pytest
from support.backends import all_backends, parametrize_backends
from support.rule_cases import (
    ACTION_VALUE_LOSS_NAMES,
    CONVERGED_SETTINGS,
    LIBRARY_CASES,
    LOSS_NAMES,
    AutogradReference,
    assert_results_close,
    get_library_result,
    make_random_case,
    run_rule,
)


@parametrize_backends(
    "case_name",
    list(LIBRARY_CASES),
    compiled_values=[
        name for name, case in LIBRARY_CASES.items() if case["loss"] == "taken_action"
    ],
)
def test_gradient_solver_matches_reference_library(backend_name, case_name):
    case = LIBRARY_CASES[case_name]
    settings = {
        "steps": case["steps"],
        "rate": case["rate"],
        "rate_control": "halve" if case["halve"] else "fixed",
    }
    actual = run_rule(backend_name, case, solver="gradient", **settings)
    assert_results_close(actual, get_library_result(case), 1e-9)


@parametrize_backends("loss_name", LOSS_NAMES, compiled_values=ACTION_VALUE_LOSS_NAMES)
@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("start", ["feedforward", "zero"])
def test_gradient_solver_matches_autograd(backend_name, activation, loss_name, start):
    case = make_random_case(1, activation, loss_name)
    expected = AutogradReference(case).run_predictive_coding(20, 0.1, start)
    settings = {"steps": 20, "rate": 0.1, "rate_control": "fixed", "start": start}
    actual = run_rule(backend_name, case, solver="gradient", **settings)
    assert_results_close(actual, expected, 1e-10)


@all_backends
def test_early_stop_terminates_near_fixed_point(backend_name):
    case = make_random_case(4, "tanh", "taken_action")
    energy, unlimited_energy = (
        run_rule(backend_name, case, solver="gradient", steps=step_count, early_stop=1e-4).energy
        for step_count in (1000, 10**9)
    )
    minimum_energy = run_rule(backend_name, case, **CONVERGED_SETTINGS).energy
    assert energy == unlimited_energy
    assert minimum_energy * 1.0001 < energy < minimum_energy * 1.02
