import json
import pickle
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import Mock

import pytest
from support.helpers import (
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_OVERRIDES,
    assert_same_run,
    read_checkpoint,
)

from inferl import BadInputError, compare, resume, train
from inferl.app.config import conflicts
from inferl.app.config.loading import load_config
from inferl.app.config.presets import list_presets
from inferl.modules.rules.backprop import Backprop

USER_CODE = """
from dataclasses import dataclass

from inferl.modules.rules.predictive_coding import PredictiveCoding


@dataclass
class SignRule:
    solver: object
    scale: float = 0.5

    def write_gradients(self, network, inputs, loss, gradient):
        rule = PredictiveCoding(self.solver, uses_inferred_activities=False)
        totals = rule.write_gradients(network, inputs, loss, gradient)
        gradient.sign_().mul_(self.scale)
        return totals
"""


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], (2, "feedforward", 32)),
        (["rule.solver=Equilibrium"], (32, "settled", 32)),
        (["rule.sweeps=5", "rule.solver=equilibrium"], (5, "settled", 32)),
        (["rule.solver=gradient"], (2, "settled", 32)),
        (["rule.name=ipc"], (2, "settled", 8)),
    ],
)
def test_selected_solver_sets_defaults(overrides, expected):
    rule = load_config("ddqn", overrides).rule
    assert (rule.sweeps, rule.gates, rule.steps) == expected
    assert pickle.loads(pickle.dumps(rule)) == rule


def test_presets_use_sequential_solver_except_thesis():
    for name in list_presets():
        if not name.startswith("pc-thesis/"):
            assert load_config(name).rule.solver == "sequential", name


def test_rule_variant_takes_settings_of_predictive_coding():
    rates = {
        name: load_config("pc-thesis/cartpole-dqn", [f"rule.name={name}"]).optim.lr
        for name in ("pc", "ipc", "centred", "bp")
    }
    assert rates == {"pc": 0.01, "ipc": 0.01, "centred": 0.01, "bp": 0.0005}


def test_custom_rule_trains_and_detects_edit(monkeypatch):
    Path("sign_rule.py").write_text(USER_CODE)
    overrides = [SMALL_RUN_OVERRIDES, "rule.name=sign_rule:SignRule", "rule.scale=0.25"]
    run = train("dqn", overrides, steps=50)
    last_row = Path(run, "metrics.csv").read_text().splitlines()
    norm = dict(zip(*(line.split(",") for line in (last_row[0], last_row[-1])), strict=True))
    assert 0 < float(norm["gradient_norm"]) <= 0.25 * 386**0.5  # 386 parameters
    edited_source = USER_CODE.replace("0.5", "0.6").encode()
    monkeypatch.setattr(
        "inferl.app.artifacts.source_hash.get_loaded_source", lambda _: edited_source
    )
    with pytest.raises(BadInputError, match=r"sign_rule\.py"):
        resume(run, steps=60)


@pytest.mark.parametrize(
    ("preset", "keys"),
    [
        ("dvdqn", {"name": "ipc", "steps": 3}),
        ("ppo", {"name": "centred"}),
    ],
)
def test_scheduled_rule_resumes_exactly(preset, keys):
    small_overrides = SMALL_POLICY_OVERRIDES.get(preset, SMALL_RUN_OVERRIDES)
    overrides = [small_overrides, {"rule": keys, "net": {"backend": "torch", "layer_norm": True}}]
    resumed = resume(train(preset, overrides, steps=51), steps=100)
    assert_same_run(resumed, train(preset, overrides, steps=100))


def test_checkpoint_continues_unless_effective_rule_key_differs():
    overrides = [SMALL_RUN_OVERRIDES, "net.backend=torch", "rule.solver=gradient", "rule.steps=2"]
    checkpoint = train("dqn", overrides, "rule.sweeps=32", steps=35) / "checkpoints/last.ckpt"
    train("dqn", overrides, ckpt_path=checkpoint, steps=40)
    with pytest.raises(BadInputError, match=r"^rule\.gates is 'feedforward', but"):
        train("dqn", overrides, "rule.gates=feedforward", ckpt_path=checkpoint, steps=40)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (
            "rule.tolerance=0.1 rule.sweeps=3",
            ["solver=sequential, these have no effect: rule.tolerance."],
        ),
        (
            "rule.solver=equilibrium rule.precisions=2",
            ["solver=equilibrium, these have no effect: rule.precisions."],
        ),
        ("rule.name=bp rule.solver=gradient rule.steps=3", []),
    ],
)
def test_unused_rule_key_is_logged(overrides, expected, monkeypatch):
    monkeypatch.setattr(conflicts, "log", log := Mock())
    conflicts.warn_of_unused_rule_keys(load_config("dqn", overrides.split()).rule)
    messages = [call.args[0] % call.args[1:] for call in log.warning.call_args_list]
    assert messages == [f"With rule.{text}" for text in expected]


def test_compare_rejects_varied_key_of_other_solver():
    with pytest.raises(BadInputError, match=r"applies only with rule\.solver=alm\.$"):
        compare("dqn", "rule.dual_rate=0.5,1.0")


@pytest.mark.parametrize(
    ("stored_solver", "solver", "expected"),
    [
        ("sequential", "equilibrium", (32, "settled")),
        ("sequential", "gradient", (2, "settled")),
        ("equilibrium", "sequential", (2, "feedforward")),
    ],
)
def test_stored_config_takes_defaults_of_new_solver(stored_solver, solver, expected):
    config = load_config("dqn", [f"rule.solver={stored_solver}", "rule.presynaptic=settled"])
    Path("checkpoints").mkdir()
    Path("config.yaml").write_text(json.dumps({"rule": vars(config.rule)}))
    rule = load_config("config.yaml", [f"rule.solver={solver}"]).rule
    assert (rule.sweeps, rule.gates, rule.presynaptic) == (*expected, "settled")


def test_file_with_key_of_custom_rule_switches_rule():
    Path("scale_rule.py").write_text(USER_CODE)
    Path("file.yaml").write_text("rule: {name: 'scale_rule:SignRule', scale: 2, sweeps: 3}")
    assert load_config("file.yaml", ["rule.name=pc"]).rule.sweeps == 3


@dataclass
class RepeatedBackprop:
    repeats: int = 1

    def schedule_steps(self, backend, network, inputs, update_index):
        return [Backprop()] * self.repeats


def test_custom_scheduled_rule_takes_each_step():
    overrides = [SMALL_RUN_OVERRIDES, {"rule": {"name": RepeatedBackprop, "repeats": 3}}]
    (optimizer,) = read_checkpoint(train("dqn", overrides, steps=31))["optimizer_states"]
    assert optimizer["state"][0]["step"] == 2 * 3


class Undecorated:
    rate: float = 0.1

    def minimize_energy(self, energy_function, feedforward): ...


@dataclass
class WithoutDefault(Undecorated):
    scale: float


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"solver": "sequentail"}, "Did you mean 'sequential'"),
        ({"name": "hebb"}, "Choose from pc, bp"),
        ({"solver": "missing_module:Solver"}, "No module named"),
        ({"solver": "math:pi"}, "not a class with the method minimize_energy"),
        ({"solver": Undecorated}, "needs @dataclass"),
        ({"solver": WithoutDefault}, "scale needs a default"),
        ({"precisions": [1, 2, 3]}, "has 3 values, and the online network has 2 hidden layers"),
        ({"solver": "equilibrium", "gates": "feedforward"}, "rule.gates must be one of settled"),
        ({"precisions": 0}, "rule.precisions must be"),
    ],
)
def test_invalid_rule_is_rejected_before_writing(keys, message):
    with pytest.raises(BadInputError, match=message):
        train("dqn", {"rule": keys}, out="run")
    assert not Path("run").exists()
