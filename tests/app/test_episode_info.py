from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from support.experience import STEP_COUNTER_ID, collect_experience
from support.helpers import SMALL_POLICY_OVERRIDES, assert_same_run, read_csv_rows

from inferl import evaluate, resume, train
from inferl.app.reporting.analysis import analyze_study
from inferl.app.reporting.grouping import collect_runs
from inferl.app.reporting.options import ReportOptions
from inferl.datamodules.replay import ReplayDataModule
from inferl.datamodules.settings import Budget, EnvSettings, ReplaySettings
from inferl.errors import TrainingError


class ReportInfo(gym.Wrapper):
    """Only episodes that terminate, after 4 steps, report success. `cost` ends before the last."""

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)[0], {"cost": -1.0}

    def step(self, action):
        observation, time, terminated, truncated, _ = self.env.step(action)
        info = {"is_success": np.True_} if terminated else {} if truncated else {"cost": time}
        return observation.copy(), time, terminated, truncated, info | {"label": "text"}


def make_reporting_env(mode=None):
    if mode is None:
        return ReportInfo(gym.make(STEP_COUNTER_ID))
    env = gym.vector.SyncVectorEnv([make_reporting_env] * 2, autoreset_mode=mode)
    return gym.vector.VectorWrapper(env)


def collect_episodes(info_keys, mode=None, **settings):
    env = EnvSettings(
        f"{__name__}:make_reporting_env", {"mode": mode}, info_keys=info_keys, **settings
    )
    return collect_experience(
        ReplayDataModule, ReplaySettings(), Budget(steps=60), env=env
    ).episodes


@pytest.mark.parametrize(
    "settings",
    [{"subprocesses": True}, {"mode": "NextStep"}, {"mode": "SameStep"}, {"mode": "Disabled"}],
)
def test_episodes_have_last_reported_values(settings):
    episodes = collect_episodes(["cost"], **settings)
    expected = {4: {"is_success": 1, "cost": 3}, 7: {"cost": 6}}
    assert {episode.length for episode in episodes} == {4, 7}
    assert all(episode.info == expected[episode.length] for episode in episodes)


def test_non_numeric_value_stops_training():
    with pytest.raises(TrainingError, match=r"info\['label'\] must be a number"):
        collect_episodes(["label"])


def test_info_is_logged_evaluated_and_reported(tmp_path, caplog):
    overrides = {
        **SMALL_POLICY_OVERRIDES["a2c"],
        **{"net.backend": "torch", "rule.name": "bp", "diagnostics.every": None},
        **{"env.info_keys": ["cost", "typo"], "env.isolate": False, "eval.episodes": 8},
        "env.id": partial(make_reporting_env, "SameStep"),
    }
    run = train("a2c", overrides, steps=100, out="study/run")
    assert "no episode reported typo." in caplog.text
    assert_same_run(run, resume(train("a2c", overrides, steps=50), steps=100))

    episodes = read_csv_rows(run / "episodes.csv")
    cells = {(row["length"], row["is_success"], row["info_cost"]) for row in episodes}
    assert cells == {("4", "1.0", "3.0"), ("7", "", "6.0")}
    row = read_csv_rows(run / "metrics.csv")[-1]
    logged = {name: float(cell) for name, cell in row.items() if cell}
    result = evaluate(run, episodes=8)
    # The return is 10 after a success, and 28 otherwise.
    for values, prefix, name in [
        (logged, "", "recent"),
        (logged, "eval_", "eval"),
        (result, "", "mean"),
    ]:
        success_rate = (28 - values[f"{name}_return"]) / 18
        assert 0 < values[f"{prefix}success_rate"] == pytest.approx(success_rate)
        assert values[f"{prefix}info_cost"] == pytest.approx(6 - 3 * success_rate)

    (task,) = analyze_study(collect_runs(tmp_path / "study"), ReportOptions()).tasks
    means = {name: arms[0].mean.value for name, arms in task.statistics.items()}
    assert means["final_success_rate"] == pytest.approx((28 - means["final_return"]) / 18)
    assert means["final_info_cost"] == pytest.approx(6 - 3 * means["final_success_rate"])
    assert "final_success_rate" in task.comparisons and "final_info_cost" not in task.comparisons
