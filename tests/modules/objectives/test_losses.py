"""Compares `PolicyLoss` under each rule with autograd on `torch.distributions`."""

import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from support.backends import all_backends, parametrize_backends, skip_untested_kernel
from support.helpers import make_backend
from support.rule_cases import CONVERGED_SETTINGS, run_gradient_descent
from torch import distributions

from inferl.datamodules.interface import append_masks
from inferl.modules.networks.architecture import SequentialArchitecture
from inferl.modules.objectives.distributions import Categorical, Normal
from inferl.modules.objectives.factorized import FactorLayout
from inferl.modules.objectives.losses import PolicyLoss
from inferl.modules.rules.centred_nudging import NudgedRule
from inferl.modules.rules.interface import compute_gradients
from inferl.modules.rules.registry import make_rule, make_rule_settings

SAMPLE_COUNT = 12
INPUT_COUNT = 4
ACTION_COUNT = 3
HIDDEN_SIZES = [5, 6]
ERROR_SHAPE = (SAMPLE_COUNT, sum(HIDDEN_SIZES))
FACTOR_SIZES = [2, 4, 3]
GAUSSIAN_POLICIES = ["normal", "squashed"]
POLICIES = ["categorical", *GAUSSIAN_POLICIES]
FACTORIZED_POLICIES = ["factorized", "masked"]


class PolicyResult(NamedTuple):
    energy: float
    gradient: np.ndarray


class ProductDistribution(NamedTuple):
    factors: list

    def log_prob(self, action):
        return sum(factor.log_prob(action[:, index]) for index, factor in enumerate(self.factors))

    def entropy(self):
        return sum(factor.entropy() for factor in self.factors)


class PolicyLossCase:
    """A random batch. `parameters` holds the network's, then the log standard deviations."""

    def __init__(self, policy, objective, weight):
        generator = torch.Generator().manual_seed(1)

        def sample_normal(*shape):
            return torch.randn(shape, generator=generator, dtype=torch.float64)

        self.policy = policy
        self.is_ppo = objective == "ppo"
        output_count = sum(FACTOR_SIZES) if policy in FACTORIZED_POLICIES else ACTION_COUNT
        self.architecture = SequentialArchitecture(
            [INPUT_COUNT, *HIDDEN_SIZES, output_count], "tanh"
        )
        self.mask = torch.ones(SAMPLE_COUNT, output_count, dtype=torch.bool)
        if policy == "masked":
            scores = sample_normal(SAMPLE_COUNT, output_count).split(FACTOR_SIZES, 1)
            self.mask = torch.cat([score >= score.mean(1, keepdim=True) for score in scores], 1)
        network_parameters = (
            1.5 * self.architecture.initialize_parameters(generator, "wide").double()
        )
        log_std = 0.2 * sample_normal(ACTION_COUNT if policy in GAUSSIAN_POLICIES else 0) - 0.5
        self.parameters = torch.cat([network_parameters, log_std]).requires_grad_()
        self.inputs = sample_normal(SAMPLE_COUNT, INPUT_COUNT)
        self.advantage = weight * sample_normal(SAMPLE_COUNT)
        self.entropy_coefficient = weight / 5
        *self.feedforward_values, self.feedforward_output = self.forward(torch.zeros(ERROR_SHAPE))
        old_policy = self.make_distribution(self.feedforward_output)
        if policy == "categorical":
            self.action = torch.randint(ACTION_COUNT, (SAMPLE_COUNT,), generator=generator)
        elif policy in FACTORIZED_POLICIES:
            probabilities = (factor.probs for factor in old_policy.factors)
            self.action = torch.cat(
                [p.multinomial(1, generator=generator) for p in probabilities], 1
            )
        else:
            noise = sample_normal(SAMPLE_COUNT, ACTION_COUNT)
            self.action = (old_policy.mean + old_policy.stddev * noise).detach()
        # Under PPO, some samples start beyond the clip boundary.
        offset = 0.2 * sample_normal(SAMPLE_COUNT) * self.is_ppo
        self.old_log_prob = old_policy.log_prob(self.action).detach() + offset

    def apply_layer(self, layer, activity):
        network = self.architecture.make_network(self.parameters)
        weight, bias = network.get_layer_parameters(self.parameters, layer)
        return activity @ weight[0] + bias

    def forward(self, errors):
        """Return the hidden values that have the concatenated `errors`, and then the output."""
        values = []
        activity = self.inputs
        for layer, error in enumerate([*errors.split(HIDDEN_SIZES, 1), 0]):
            values.append(self.apply_layer(layer, activity) - error)
            activity = values[-1].tanh()
        return values

    def make_distribution(self, output):
        if self.policy == "categorical":
            return distributions.Categorical(logits=output)
        if self.policy in FACTORIZED_POLICIES:
            blocks = output.masked_fill(~self.mask, -math.inf).split(FACTOR_SIZES, 1)
            return ProductDistribution([distributions.Categorical(logits=each) for each in blocks])
        mean = output.tanh() if self.policy == "squashed" else output
        std = self.parameters[-ACTION_COUNT:].exp()
        return distributions.Independent(distributions.Normal(mean, std), 1)

    def compute_branches(self, output):
        """Return the unclipped and the clipped loss. Each sample's loss is their maximum."""
        policy = self.make_distribution(output)
        advantage = self.advantage
        log_prob = policy.log_prob(self.action)
        if self.is_ppo:
            unclipped = -advantage * (log_prob - self.old_log_prob).exp()
            clipped = -advantage * (1 + 0.2 * advantage.sign())
        else:
            unclipped = -advantage * log_prob
            clipped = torch.where(
                advantage < 0, -advantage * (self.old_log_prob - 1), unclipped - 1
            )
        entropy_bonus = self.entropy_coefficient * policy.entropy()
        return unclipped - entropy_bonus, clipped - entropy_bonus

    def compute_loss(self, output):
        if not self.is_ppo:
            return torch.maximum(*self.compute_branches(output)).sum()
        policy = self.make_distribution(output)
        ratio = (policy.log_prob(self.action) - self.old_log_prob).exp()
        objective = torch.minimum(ratio * self.advantage, ratio.clamp(0.8, 1.2) * self.advantage)
        return -(objective + self.entropy_coefficient * policy.entropy()).sum()

    def compute_energy(self, values):
        energy = 0
        activity = self.inputs
        for layer, value in enumerate(values):
            energy = energy + 0.5 * (self.apply_layer(layer, activity) - value).square().sum()
            activity = value.tanh()
        return energy + self.compute_loss(self.apply_layer(len(values), activity))

    def find_fixed_point(self):
        """Return the hidden values at the energy minimum that L-BFGS finds."""

        def compute_energy_and_gradient(flat_errors):
            errors = torch.tensor(flat_errors).view(ERROR_SHAPE).requires_grad_()
            energy = 0.5 * errors.square().sum() + self.compute_loss(self.forward(errors)[-1])
            return energy.item(), torch.autograd.grad(energy, errors)[0].numpy().ravel()

        initial_errors = np.zeros(math.prod(ERROR_SHAPE))
        solution = minimize(
            compute_energy_and_gradient, initial_errors, jac=True, method="L-BFGS-B", tol=1e-15
        )
        *values, _ = self.forward(torch.tensor(solution.x).view(ERROR_SHAPE))
        return [value.detach() for value in values]

    def differentiate(self, objective):
        (gradient,) = torch.autograd.grad(objective, self.parameters)
        return PolicyResult(objective.item(), gradient.numpy())

    def run_rule(self, backend_name, wrap_rule=lambda rule: rule, **settings):
        """Run the rule with `settings`, in which `presynaptic` defaults to "settled"."""
        skip_untested_kernel(backend_name, settings)
        backend = make_backend(backend_name)
        parameters = backend.as_float_array(self.parameters.detach().numpy())
        network_size = self.architecture.parameter_count
        if self.policy == "categorical":
            policy = Categorical(backend.as_index_array(self.action.numpy()))
        elif self.policy in FACTORIZED_POLICIES:
            action = self.action.numpy()
            action = append_masks(action, self.mask.numpy()) if self.policy == "masked" else action
            policy = FactorLayout(FACTOR_SIZES, backend).make_distribution(action)
        else:
            action = backend.as_float_array(self.action.numpy())
            policy = Normal(action, parameters[network_size:], squashed=self.policy == "squashed")
        advantage = self.advantage.numpy()
        bounds = (math.log(0.8), math.log(1.2)) if self.is_ppo else (-1.0, 1e9)
        loss = PolicyLoss(
            policy,
            backend.per_row(advantage),
            backend.per_row(self.old_log_prob.numpy()),
            backend.per_row(np.where(advantage < 0, *bounds)),
            backend.per_row(np.full(SAMPLE_COUNT, self.entropy_coefficient)),
            uses_importance_ratio=self.is_ppo,
        )
        rule = make_rule(make_rule_settings(**{"presynaptic": "settled", **settings}))
        network = self.architecture.make_network(parameters[:network_size])
        inputs = backend.as_float_array(self.inputs.numpy())
        gradient = parameters * np.nan
        _, energy = backend.call(
            compute_gradients, wrap_rule(rule), network, inputs, loss, gradient
        )
        return PolicyResult(float(energy), backend.to_numpy(gradient))


def assert_results_close(actual, expected, tolerance):
    assert actual.energy == pytest.approx(expected.energy, rel=tolerance)
    gradient_error = np.linalg.norm(actual.gradient - expected.gradient)
    assert gradient_error <= tolerance * np.linalg.norm(expected.gradient)


@cache
def compute_minimum_energy(policy):
    """Minimize ½|e|² + max(unclipped, clipped) in epigraph form, with SLSQP.

    Returns:
        The case, and the result whose gradient weights each branch by its Lagrange multiplier.
    """
    weight = {"categorical": 0.3, "normal": 0.03, "squashed": 0.06}[policy]
    case = PolicyLossCase(policy, "ppo", weight)
    error_count = math.prod(ERROR_SHAPE)  # x holds the errors, then a bound on each sample's loss

    def compute_slack(x):
        output = case.forward(x[:error_count].view(ERROR_SHAPE))[-1]
        return x[error_count:].repeat(2) - torch.cat(case.compute_branches(output))

    def compute_slack_jacobian(x):
        point = torch.tensor(x)
        return torch.autograd.functional.jacobian(compute_slack, point, vectorize=True).numpy()

    solution = minimize(
        lambda x: 0.5 * x[:error_count] @ x[:error_count] + x[error_count:].sum(),
        np.zeros(error_count + SAMPLE_COUNT),
        jac=lambda x: np.append(x[:error_count], np.ones(SAMPLE_COUNT)),
        constraints={
            "type": "ineq",
            "fun": lambda x: compute_slack(torch.tensor(x)).detach().numpy(),
            "jac": compute_slack_jacobian,
        },
        method="SLSQP",
        options={"ftol": 1e-11, "maxiter": 200},
    )
    multipliers = torch.tensor(solution.multipliers)
    # At least two samples are on the clip boundary, where both of their branches are active.
    assert ((multipliers > 0.05) & (multipliers < 0.95)).sum() >= 4
    lagrangian = case.differentiate(-multipliers @ compute_slack(torch.tensor(solution.x)))
    return case, PolicyResult(solution.fun, lagrangian.gradient)


all_objectives = pytest.mark.parametrize("objective", ["log", "ppo"])


@parametrize_backends("policy", POLICIES + FACTORIZED_POLICIES, compiled_values=GAUSSIAN_POLICIES)
@all_objectives
def test_backprop_matches_autograd(backend_name, policy, objective):
    case = PolicyLossCase(policy, objective, weight=0.3)
    expected = case.differentiate(case.compute_loss(case.feedforward_output))
    assert_results_close(case.run_rule(backend_name, name="bp"), expected, 1e-10)


@parametrize_backends("policy", POLICIES + FACTORIZED_POLICIES, compiled_values=[])
@all_objectives
def test_gradient_solver_matches_autograd(backend_name, policy, objective):
    case = PolicyLossCase(policy, objective, weight=0.3)
    values = run_gradient_descent(case.compute_energy, case.feedforward_values, 20, 0.05)
    expected = case.differentiate(case.compute_energy(values))
    settings = {"solver": "gradient", "steps": 20, "rate": 0.05, "rate_control": "fixed"}
    assert_results_close(case.run_rule(backend_name, **settings), expected, 1e-9)


@parametrize_backends("policy", [*POLICIES, "masked"], compiled_values=GAUSSIAN_POLICIES)
@all_objectives
def test_equilibrium_solver_matches_autograd_fixed_point(backend_name, policy, objective):
    case = PolicyLossCase(policy, objective, weight=0.0003 if objective == "ppo" else 0.003)
    expected = case.differentiate(case.compute_energy(case.find_fixed_point()))
    assert_results_close(case.run_rule(backend_name, **CONVERGED_SETTINGS), expected, 1e-5)
    assert_results_close(case.run_rule(backend_name, solver="equilibrium"), expected, 0.05)


@parametrize_backends("policy", POLICIES, compiled_values=GAUSSIAN_POLICIES)
def test_equilibrium_solver_matches_slsqp_on_clip_boundary(backend_name, policy):
    case, expected = compute_minimum_energy(policy)
    assert_results_close(case.run_rule(backend_name, **CONVERGED_SETTINGS), expected, 0.01)
    assert_results_close(case.run_rule(backend_name, solver="equilibrium"), expected, 0.2)


@pytest.mark.parametrize("beta", [0.5, -0.5])
def test_nudged_policy_loss_keeps_clip(beta):
    """On the tangent network, a nudge of either sign only scales the errors."""
    case = PolicyLossCase("normal", "ppo", weight=0.3)
    settings = {"gates": "feedforward", "presynaptic": "feedforward"}
    actual = case.run_rule("torch", partial(NudgedRule, beta=beta), **settings)
    assert_results_close(actual, case.run_rule("torch", **settings), 1e-9)


@all_backends
def test_log_std_gradient_matches_backprop_with_feedforward_activities(backend_name):
    """At the inferred output, this gradient would decrease σ for any advantages."""
    case = PolicyLossCase("normal", "ppo", weight=0.3)
    backprop_gradient, feedforward_gradient, inferred_gradient = (
        case.run_rule(backend_name, solver="equilibrium", **settings).gradient[-ACTION_COUNT:]
        for settings in ({"name": "bp"}, {"presynaptic": "feedforward"}, {"presynaptic": "settled"})
    )
    np.testing.assert_allclose(feedforward_gradient, backprop_gradient)
    assert not np.allclose(inferred_gradient, backprop_gradient, rtol=0.1)


@parametrize_backends("solver", ["equilibrium", "gradient"], compiled_values=["equilibrium"])
def test_energy_is_bounded_below_with_negative_advantages(backend_name, solver):
    case = PolicyLossCase("normal", "log", weight=100)
    case.advantage = -case.advantage.abs()
    case.entropy_coefficient = 0.0
    lower_bound = -(case.advantage * (case.old_log_prob - 1)).sum().item()
    feedforward_energy = case.run_rule(backend_name, name="bp").energy
    assert lower_bound <= case.run_rule(backend_name, solver=solver).energy < feedforward_energy
