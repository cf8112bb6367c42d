import random
from dataclasses import dataclass

import pytest
from support.backends import is_kernel_tested

import inferl
from inferl.modules.rules.registry import (
    RULES,
    SOLVERS,
    list_effective_keys,
    make_rule_settings,
    make_solver,
)


@pytest.mark.parametrize(
    "keys",
    [*({"solver": name} for name in SOLVERS), *({"name": name} for name in RULES)],
    ids=str,
)
def test_registry_entry_meets_contract(keys):
    has_steps = "steps" in list_effective_keys(make_rule_settings(**keys))
    steps = {"steps": 6} if has_steps else {}
    assert inferl.check_rule(compile_kernel=is_kernel_tested(keys), **keys, **steps)["compiled"]


@dataclass
class FaultySolver:
    fault: str = ""

    def minimize_energy(self, energy_function, feedforward):
        solver = make_solver(make_rule_settings(precisions=2.0))
        result = solver.minimize_energy(energy_function, feedforward)
        if self.fault == "mutation":
            feedforward.activities[0].add_(1)
        changes = {
            "shape": {"energy": result.energy.sum()},
            "energy": {"energy": 2 * result.energy},
            "nan": {"output_error": result.output_error * float("nan")},
            "state": {"output_error": random.random() * result.output_error},
            "sign": {"output_error": -99 * result.output_error},
            "batch": {"output_error": len(result.output) * result.output_error},
        }
        return result._replace(**changes.get(self.fault, {}))


def test_check_rule_reports_plain_torch_solver():
    assert inferl.check_rule(solver=FaultySolver) == {"compiled": False, "local": True}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("mutation", "modifies its arguments"),
        ("shape", "have the shapes"),
        ("energy", "energy is not the loss"),
        ("nan", "not finite"),
        ("state", "different gradients"),
        ("sign", "increases the loss"),
        ("batch", "ranks would disagree"),
    ],
)
def test_check_rule_detects_fault(fault, message):
    with pytest.raises(AssertionError, match=message):
        inferl.check_rule(solver=FaultySolver, fault=fault)
