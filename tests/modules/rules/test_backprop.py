import pytest
from support.backends import parametrize_backends
from support.rule_cases import (
    ACTION_VALUE_LOSS_NAMES,
    LOSS_NAMES,
    AutogradReference,
    assert_results_close,
    make_random_case,
    run_rule,
)


@parametrize_backends("loss_name", LOSS_NAMES, compiled_values=ACTION_VALUE_LOSS_NAMES)
@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
def test_backprop_matches_autograd(backend_name, activation, loss_name):
    case = make_random_case(1, activation, loss_name)
    expected = AutogradReference(case).run_backprop()
    assert_results_close(run_rule(backend_name, case, name="bp"), expected, 1e-10)
