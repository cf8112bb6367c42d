import pytest
import torch

from inferl.modules.networks.architecture import SequentialArchitecture
from inferl.modules.objectives.losses import SquaredErrorLoss
from inferl.modules.optimization.snapshot import (
    UpdateSnapshot,
    compute_active_fractions,
    compute_gradient_cosines,
    compute_inference_metrics,
    compute_spectral_norms,
    compute_target_alignment,
)
from inferl.modules.rules.registry import make_rule_settings


def make_snapshot(sizes, parameters, inputs, loss=None):
    architecture = SequentialArchitecture(sizes, "relu")
    return UpdateSnapshot(architecture, architecture.make_network(parameters), inputs, loss)


@pytest.fixture
def chain_snapshot():
    """A chain of single units with activities 1 → 1 → 2 → 6, and a target of 5.

    The output's Jacobian is J = (6, 3), so 1 / (1 + |J|²) = 1/46 of the residual remains.
    """
    parameters = torch.tensor([1.0, 0, 2, 0, 3, 0]).double()  # each layer's weight and bias
    inputs = torch.ones(1, 1).double()
    loss = SquaredErrorLoss(5 * inputs, torch.ones(1).double())
    return make_snapshot([1, 1, 1, 1], parameters, inputs, loss)


def test_spectral_norms_match_closed_form(chain_snapshot):
    expected = {"gain_1": 1, "gain_2": 2, "gain_3": 3, "stability_margin": 2 - 0.05 * (1 + 9)}
    assert compute_spectral_norms(chain_snapshot, inference_rate=0.05) == pytest.approx(expected)


@pytest.mark.parametrize(("solver", "iteration_count"), [("equilibrium", 32), ("linearised", 1)])
def test_inference_energies_match_closed_form(chain_snapshot, solver, iteration_count):
    metrics = compute_inference_metrics(chain_snapshot, make_rule_settings(solver=solver))
    names = ("layer_1", "layer_2", "output", f"after_{iteration_count}")
    expected = [0.5 * numerator / 46**2 for numerator in (36, 9, 1, 46)]
    assert [metrics[f"energy_{name}"] for name in names] == pytest.approx(expected)
    assert metrics["energy_after_0"] == pytest.approx(0.5, rel=1e-5)
    cosines = compute_gradient_cosines(chain_snapshot, make_rule_settings(solver=solver))
    assert cosines["gradient_cosine"] == pytest.approx(1)


def test_gradient_cosines_match_closed_form(chain_snapshot):
    """One sweep scales backprop's errors (6, 3, 1) by one factor below, and another above."""
    cosines = compute_gradient_cosines(chain_snapshot, make_rule_settings(name="bp", sweeps=1))
    lower_scale = 1 / 10 / (1 + 2**2)
    top_scale = (1 - 36 * lower_scale) / 10
    expected = torch.tensor([6.0, 6, 3, 3, 2, 1])
    actual = expected * torch.tensor([lower_scale] * 2 + [top_scale] * 4)
    layer_cosines = {f"gradient_cosine_{layer}": 1 for layer in (1, 2, 3)}
    total_cosine = torch.cosine_similarity(actual, expected, dim=0).item()
    assert cosines == pytest.approx({"gradient_cosine": total_cosine, **layer_cosines})


def test_gradient_cosine_is_below_one_with_settled_presynaptic_activity(chain_snapshot):
    rule = make_rule_settings(solver="equilibrium", presynaptic="settled")
    metrics = compute_gradient_cosines(chain_snapshot, rule)
    assert metrics["gradient_cosine"] < 0.9999


def test_gradient_solver_first_step_energy_matches_closed_form(chain_snapshot):
    """That step changes only the last hidden activity, by rate * weight = 0.05 * 3."""
    metrics = compute_inference_metrics(chain_snapshot, make_rule_settings(solver="gradient"))
    assert metrics["energy_after_1"] == pytest.approx(0.5 * 0.15**2 + 0.5 * (1 - 0.45) ** 2)


@pytest.mark.parametrize(("input_offset", "expected_fraction"), [(0, 0.75), (-1.5, 0.5)])
def test_active_fractions_exclude_dead_units(input_offset, expected_fraction):
    parameters = torch.tensor([1.0, -1, 0, 0, 0, -1, 1, 1, 1, 0])  # x, -x and -1, then their sum
    inputs = torch.tensor([[1.0], [2], [3], [0]]) + input_offset
    snapshot = make_snapshot([1, 3, 1], parameters, inputs)
    assert compute_active_fractions(snapshot) == {"active_1": expected_fraction}


def test_target_alignment_is_cosine_in_output_space():
    loss = SquaredErrorLoss(torch.tensor([[1.0, 0]]), torch.ones(1))
    snapshot = make_snapshot([1, 2], torch.zeros(4), torch.zeros(1, 1), loss)
    updated_network = snapshot.architecture.make_network(torch.tensor([0.0, 0, 3, 4]))
    assert compute_target_alignment(snapshot, updated_network) == pytest.approx(0.6)
