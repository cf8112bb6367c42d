import json
from pathlib import Path

import pytest
from support.helpers import SMALL_RUN_ARGUMENTS, read_csv_rows, read_summary

from inferl import BadInputError, compare, reproduce
from inferl.app.cli import main
from inferl.app.config import yaml_io
from inferl.app.config.loading import load_config
from inferl.app.experiments.catalog import list_experiments, load_experiment
from inferl.app.experiments.comparison import build_comparison_study
from inferl.app.reporting.metrics import SUMMARY_METRICS


def test_comparison_combines_values_without_splitting_lists():
    arguments = [
        "rule.name=pc,bp",
        "net.hidden=[8,8],[4]",
        "wandb.notes=a,b",
        "lr_grid.bp=1e-2,0.1",
    ]
    arms = build_comparison_study("ddqn", arguments, 3, 2).arms
    configs = [arm.build_config({}) for arm in arms]
    assert [(config.rule.name, config.net.hidden) for config in configs] == [
        (rule, hidden) for rule in ("pc", "bp") for hidden in ([8, 8], [4])
    ]
    assert {config.wandb.notes for config in configs} == {"a,b"}
    assert [arm.grid for arm in arms] == [{}, {}, *[{"optim.lr": [0.01, 0.1]}] * 2]


def test_comparison_varies_key_only_in_algorithms_that_have_it():
    arms = build_comparison_study("a2c,ppo", ["algo.clip=0.1,0.3"], 3, 2).arms
    assert [arm.name for arm in arms] == ["a2c", "ppo algo.clip=0.1", "ppo algo.clip=0.3"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare ddqn rule.name=pc,pb", "rule.name: unknown value"),
        ("compare ddqn rule.name=pc,", "empty value"),
        ("compare ddqn optim.lr=1e-3,0.001", "are the same"),
        ("compare ddqn seed=1,2", "seeds=N"),
        ("compare ddqn rule.name=pc,bp seeds=0", "seeds must be"),
        ("compare ddqn rule.name=pc,bp lr_grid.sgd=1,2", "names no arm"),
        ("compare ddqn env.id=CartPole-v1,Pendulum-v1", "Discrete action space"),
        ("compare ddqn algo.buffer_size=100,1e12", "replay buffer needs"),
        ("reproduce pc-thesis/table-4,4", "Did you mean 'pc-thesis/table-4.4'"),
    ],
)
def test_invalid_study_is_rejected_before_writing(capsys, arguments, message):
    assert main([*arguments.split(), "out=out"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_compare_tunes_on_separate_seeds_counts_divergence_and_reuses_runs(capsys):
    arguments = [
        "compare",
        "ddqn",
        *SMALL_RUN_ARGUMENTS,
        "rule.name=bp",
        "optim.name=adam,sgd",
        "steps=80",
        "net.backend=torch",
    ]
    arguments += ["optim.lr=1e9", "lr_grid.adam=1e30,0.001", "tuning_seeds=1", "out=my study"]
    arguments += ["max_extensions=1"]
    assert main([*arguments, "seeds=1"]) == 0
    assert capsys.readouterr().out == "my study/report.html\n"
    modification_times = {
        path: path.stat().st_mtime_ns for path in Path("my study").rglob("summary.json")
    }
    assert main([*arguments, "seeds=2"]) == 0
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}

    adam, sgd = read_csv_rows("my study/results.csv")
    rows = json.loads(Path("my study/study.json").read_text())["arms"][0]["tuning"]
    best_rate = max(rows[1:], key=lambda row: row["score"])["values"]["optim.lr"]
    assert (adam["optim.name"], adam["optim.lr"], adam["diverged"]) == ("adam", str(best_rate), "0")
    assert (sgd["optim.name"], sgd["seeds"], sgd["diverged"]) == ("sgd", "2", "2")
    runs = [
        Path("my study", run)
        for run in json.loads(Path("my study/study.json").read_text())["arms"][0]["runs"]
    ]
    assert float(adam["mean_return"]) == pytest.approx(
        sum(read_summary(run)["mean_return"] for run in runs) / 2
    )
    configs = [load_config(path) for path in Path("my study").rglob("config.yaml")]
    assert sorted(config.seed for config in configs) == [0, 0, 1, 1, *[10_000] * 3]
    assert "tuning added 0.0001" in Path("my study/report.html").read_text()
    assert {config.wandb.group for config in configs} == {"my study"}


def test_compare_fails_if_trial_crashes(capsys):
    fault_overrides = [
        "env.id=toy_envs:FaultInjection-v0",
        "env.kwargs.fault=reward",
        "env.kwargs.at=5",
    ]
    assert (
        main(
            [
                "compare",
                "ddqn",
                *SMALL_RUN_ARGUMENTS,
                *fault_overrides,
                "net.backend=torch",
                "seeds=1",
                "out=out",
            ]
        )
        == 1
    )
    assert "1 of the runs failed" in capsys.readouterr().err


@pytest.mark.parametrize("name", list_experiments())
def test_shipped_experiment_is_valid(name):
    study, seconds = load_experiment(name, [], None)
    assert seconds > 0 and "Not the full" not in " ".join(study.notes)
    assert len({(arm.task, arm.name) for arm in study.arms}) == len(study.arms)
    published = {metric for arm in study.arms for metric in arm.published} - {"relative_speed"}
    assert {*study.measures, *published} <= SUMMARY_METRICS.keys()
    valid_keys = {
        "description",
        "extends",
        "seeds",
        "shared",
        "grid",
        "notes",
        "measures",
        "curves",
        "arms",
    }
    assert yaml_io.read_yaml(list_experiments()[name]).keys() <= valid_keys


def test_reproduce_reports_overrides_and_published_values(capsys):
    arguments = ["seeds=1", "updates=5", {"net.backend": "torch"}]
    assert reproduce("pc-thesis/figure-4.5", *arguments, out="out") == Path("out/report.html")
    assert capsys.readouterr().err.startswith("Expect about 1 min")
    page = Path("out/report.html").read_text("utf-8")
    assert "Not the full experiment. It was run with seeds=1 in place of 3, updates=5" in page
    solved_steps = [
        (row["solved_at"], row["solved_at_published"]) for row in read_csv_rows("out/results.csv")
    ]
    assert solved_steps == [("5.0", "835"), ("5.0", "399")]
    assert Path("out/figures/grid.png").exists()


@pytest.mark.parametrize(
    ("source", "overrides", "arguments"),
    [
        ("ddqn", {"rule.name": ("pc", "bp")}, "rule.name=pc,bp"),
        ("ddqn", {"rule": {"name": ["pc", "bp"]}, "steps": 9}, "rule.name=pc,bp steps=9"),
        ("ddqn", {"net.hidden": [8, 4]}, "net.hidden=[8,4]"),
        ("ddqn", {"net.hidden": ([8, 4], [2])}, "net.hidden=[8,4],[2]"),
        ("ppo", {"algo.critic.hidden": [8, 4]}, "algo.critic.hidden=[8,4]"),
        (("a2c", "ppo"), {"algo.clip": [0.1, 0.3]}, "algo.clip=0.1,0.3"),
        ("dqn", {"algo.name": ["dqn", "ddqn"]}, "algo.name=dqn,ddqn"),
        ("dqn", {"env.kwargs": {"x": (1, 2), "y": [3, 4]}}, "env.kwargs.x=1,2 env.kwargs.y=[3,4]"),
        (
            "dqn",
            {"wandb": {"notes": "a,b", "tags": ["c", "d"]}},
            "wandb.notes=a,b wandb.tags=[c,d]",
        ),
        ("dqn", {"lr_grid": [0.1, 0.2]}, "lr_grid=0.1,0.2"),
        (("a2c", "ppo"), {"lr_grid": {"ppo": (0.1, 0.2)}}, "lr_grid.ppo=0.1,0.2"),
    ],
)
def test_comparison_from_mapping_equals_command_line(source, overrides, arguments):
    source_text = source if isinstance(source, str) else ",".join(source)
    actual = build_comparison_study(source, [overrides], 1, 1)
    expected = build_comparison_study(source_text, arguments.split(), 1, 1)
    assert actual.title == expected.title
    assert [(arm.build_config({}), arm.grid) for arm in actual.arms] == [
        (arm.build_config({}), arm.grid) for arm in expected.arms
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([{"rule.name": ()}], "has no values"),
        ([{"rule.name": ("pc", "bp")}, "rule.name=pc"], "set twice"),
        ([{"seeds": 0}], "seeds must be"),
        ([print], "An override is"),
    ],
)
def test_compare_rejects_invalid_python_arguments(overrides, message):
    with pytest.raises(BadInputError, match=message):
        compare("ddqn", *overrides)
    assert not Path("runs").exists()
