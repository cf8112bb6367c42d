from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.helpers import (
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_OVERRIDES,
    assert_same_run,
    read_checkpoint,
    read_csv_rows,
)

from inferl import load_agent, resume, train
from inferl.modules.optimization.diagnostics import Diagnostics
from inferl.modules.settings import DiagnosticSettings


def read_q_table(run):
    agent = load_agent(run)
    return np.array([agent.values(state) for state in range(16)])


def test_interference_sums_q_value_changes_outside_batch():
    overrides = {
        "rule.name": "bp",
        "algo.batch_size": 32,
        "diagnostics.every": 1,
        "net.hidden": [16, 16],
        "optim.lr": 0.01,
    }
    before = train("pc-thesis/frozenlake-table", overrides, updates=1)
    after = train("pc-thesis/frozenlake-table", overrides, updates=2)
    changes = np.abs(read_q_table(after) - read_q_table(before)).ravel()
    second_batch_seed = np.random.SeedSequence(0, spawn_key=(5, 2)).generate_state(1)[0]
    held_out_indices = np.random.default_rng(second_batch_seed).permutation(64)[32:]
    interference = float(read_csv_rows(after / "metrics.csv")[-1]["interference"])
    assert interference == pytest.approx(changes[held_out_indices].sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [("ddqn", []), ("dvdqn", ["algo.members=2"]), ("ppo", ["env.id=Pendulum-v1"])],
)
def test_diagnostics_are_logged_without_changing_training(preset, overrides):
    overrides = [SMALL_POLICY_OVERRIDES.get(preset, SMALL_RUN_OVERRIDES), *overrides]
    run = train(preset, overrides, "diagnostics.every=40", steps=150)
    baseline = train(preset, overrides, "diagnostics.every=None", steps=150)
    torch.testing.assert_close(
        read_checkpoint(run)["state_dict"], read_checkpoint(baseline)["state_dict"], rtol=0, atol=0
    )
    last_row = read_csv_rows(run / "metrics.csv")[-1]
    assert 0.5 < float(last_row["gradient_cosine"]) < 1.000001
    assert float(last_row["energy_after_2"]) < float(last_row["energy_after_0"])
    assert 0.5 < float(last_row["gradient_cosine_3"]) < 1.000001
    assert ("interference" in last_row) == (preset != "ppo")
    assert ("critic_gain_3" in last_row) == (preset == "ppo")
    assert "gain_1" not in read_csv_rows(baseline / "metrics.csv")[-1]


@pytest.mark.parametrize(
    "arguments",
    [
        "ppo env.id=Pendulum-v1 algo.initial_std=0.3 algo.entropy_bonus=0.1",
        "ppo",
        "a2c",
        "reinforce",
        "cem",
    ],
)
def test_diagnostics_energies_are_equal_under_both_rules(arguments):
    """Only the first update is measured, where both runs have the same weights and batch."""
    preset, *overrides = arguments.split()
    overrides += ["net.backend=torch", "diagnostics.every=1000000", "eval.every=None"]
    prefixes = ("energy_", "critic_energy_", "gradient_cosine", "stability_margin")
    metrics = {}
    for rule_name in ("pc", "bp"):
        run = train(
            preset, SMALL_POLICY_OVERRIDES[preset], overrides, f"rule.name={rule_name}", updates=1
        )
        row = next(row for row in read_csv_rows(run / "metrics.csv") if row.get("energy_after_0"))
        metrics[rule_name] = {key: float(row[key]) for key in row if key.startswith(prefixes)}
    assert metrics["bp"] == pytest.approx(metrics["pc"], rel=1e-3, abs=1e-8)


def list_measured_steps(every, log_interval, update_steps):
    diagnostics = Diagnostics(DiagnosticSettings(every), None, log_interval)
    steps = []
    for step in update_steps:
        if diagnostics.is_due(SimpleNamespace(steps=step)):
            diagnostics.set_last_step(step)
            steps.append(step)
    return steps


def test_auto_interval_grows_from_log_interval():
    thousands = [0.1, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 150, 200, 250]
    steps = list_measured_steps("auto", 1000, range(100, 260_000, 100))
    assert steps == [1000 * count for count in thousands]
    assert list_measured_steps("auto", 1, range(1, 1600)) == [1, 250, 500, 750, 1000, 1500]
    assert list_measured_steps(700, 10, range(300, 2500, 300)) == [300, 900, 1500, 2100]
    assert list_measured_steps(None, 10, range(100)) == []


def test_auto_interval_resumes_exactly_with_larger_budget():
    overrides = [SMALL_RUN_OVERRIDES, "net.backend=torch", "rule.name=bp", "algo.train_every=25"]
    overrides += ["diagnostics.settling=false", "eval.every=None"]
    run = train("ddqn", *overrides, steps=1600)
    rows = read_csv_rows(run / "metrics.csv")
    steps = [int(row["step"]) for row in rows if row["target_alignment"]]
    assert steps == [50, 250, 500, 750, 1000, 1500]
    assert_same_run(run, resume(train("ddqn", *overrides, steps=1130), steps=1600))
