from pathlib import Path

import pytest
from PIL import Image
from support.configs import assert_cli_rejects
from support.helpers import read_csv_rows
from support.reports import read_markdown_rows, read_page_text, write_study

from inferl import report
from inferl.app.cli import main
from inferl.app.reporting import images
from inferl.app.reporting.grouping import ArmRuns
from inferl.app.reporting.labels import describe_rule
from inferl.app.reporting.sensitivity import build_sensitivity_curves


@pytest.fixture
def figures(monkeypatch):
    """Collect the figures by name. Rendering them would take most of a test's time."""
    by_name = {}

    def store_figure(figure, name):
        by_name[name] = figure
        return {"png": b""}

    monkeypatch.setattr(images, "_render_figure", store_figure)
    return by_name


def make_tuning_rows(scores_by_rate, chosen_rate, *, has_scores=True):
    return [
        {
            "values": {"optim.lr": rate},
            "seeds": [10_000, 10_001],
            "failed": 2 - len(scores),
            "score": sum(scores) / len(scores) if scores else None,
            "chosen": rate == chosen_rate,
            **({"scores": scores, "is_extension": rate > 0.01} if has_scores else {}),
        }
        for rate, scores in scores_by_rate.items()
    ]


def write_two_task_study(env_ids=("A-v0", "B-v0")):
    write_study(
        [
            {
                "name": f"env.id={env_id} rule.name={rule}",
                "settings": {"env.id": env_id, "rule.name": rule},
                "scores": [10**index * (lead + seed) for seed in range(4)],
            }
            for index, env_id in enumerate(env_ids)
            for rule, lead in (("bp", 0), ("pc", 7))
        ]
    )


@pytest.mark.parametrize("has_scores", [True, False])
def test_report_shows_tuning_and_warns_of_grid_edge(figures, has_scores):
    scores = {0.01: [4, 6], 0.001: [1, 3], 0.1: []}
    write_study(
        [
            {
                "name": rule,
                "settings": {"algo.name": "ppo", "rule.name": rule, "optim.lr": 0.01},
                "scores": [lead + seed for seed in range(5)],
                "tuning": make_tuning_rows(dict(grid), 0.01, has_scores=has_scores),
            }
            for rule, lead, grid in [("pc", 10, scores), ("bp", 0, list(scores.items())[:2])]
        ]
    )
    text = read_page_text(report("study"))
    # The standard error is 1, and the 97.5% quantile of t(8) is 2.306.
    assert "pc beats bp on mean training return: the difference is 10 [7.69, 12.3]" in text
    assert "pc: PC, sequential solver, nudge algo.nudge=0.05. bp: backprop." in text
    assert "bp chose optim.lr=0.01, the highest value tried" in text and "pc chose" not in text
    columns = ("optim.lr", "tuned_on_edge", "final_eval_return")
    assert [[row[name] for name in columns] for row in read_csv_rows("study/results.csv")] == [
        ["0.01", "False", "-12.0"],
        ["0.01", "True", "-2.0"],
    ]
    chosen, _, failed = read_markdown_rows("study/tables/tuning.md")[:3]
    assert chosen["Score"] == ("5 [4, 6]" if has_scores else "5")
    assert (failed["Status"], failed["Score"]) == ("extension" * has_scores, "–")
    (ax,) = figures["sensitivity"].axes
    assert ax.lines[0].get_xydata()[:2].tolist() == [[0.001, 2], [0.01, 5]]
    assert figures["learning"].axes[1].get_ylabel() == "Evaluation return"


def test_sensitivity_holds_other_keys_at_chosen_values():
    rows = [
        {
            "values": {"lr": lr, "gamma": gamma, "name": name},
            "chosen": (lr, gamma, name) == (2, 0.9, "a"),
        }
        for lr in (3, 1, 2)
        for gamma in (0.9, 0.99)
        for name in "ab"
    ]
    curves = build_sensitivity_curves(ArmRuns({}, tuning=rows))
    assert [(curve.key, curve.values, curve.edge) for curve in curves] == [
        ("lr", [1, 2, 3], None),
        ("gamma", [0.9, 0.99], "lowest"),
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pc", "PC, alm solver, no nudge"),
        ("centred", "centred PC, alm solver, nudge rule.beta=0.5"),
        ("ipc", "incremental PC, no nudge"),
        ("__main__:Missing", "__main__:Missing"),
    ],
)
def test_rule_description_names_effective_solver_and_nudge(name, expected):
    settings = {"rule.name": name, "rule.solver": "alm", "rule.beta": 0.5}
    assert describe_rule(ArmRuns(settings)) == expected


def test_report_aggregates_arms_across_tasks(figures):
    write_two_task_study()
    text = read_page_text(report("study"))
    assert "rule.name=pc beats rule.name=bp on mean training return: the probability" in text
    assert "allows for this report's 3 comparisons" in text
    rows = read_markdown_rows("study/tables/aggregate.md")
    assert [list(row.values())[-1].split()[0] for row in rows] == ["0.15", "0.85"]

    ranges = {"A-v0": [-20, 0], "B-v0": [-200, 0]}
    report("study", metric="final_eval_return", score_ranges=ranges, labels={"rule.name=bp": "BP"})
    (row,) = read_markdown_rows("study/tables/aggregate-comparisons.md")
    assert (row["Ahead"], row["Difference in IQM"].split()[0]) == ("BP", "0.35")


def test_many_tasks_share_figures(figures):
    write_two_task_study(env_ids=[f"Task{index}-v0" for index in range(7)])
    report("study", panels=["eval_return"])
    assert figures.keys() == {"aggregate", "tasks-eval_return"}
    assert figures["tasks-eval_return"].axes[6].get_title() == "Task6-v0"


def test_figures_omit_arms_beyond_limit(figures, monkeypatch):
    monkeypatch.setattr(images, "MAX_PLOTTED_ARMS", 1)
    write_two_task_study(env_ids=["A-v0"])
    report("study", panels=["return"])
    assert len(figures["learning"].axes[0].lines) == 1
    assert len(read_markdown_rows("study/tables/results.md")) == 2


def test_command_applies_labels_panels_and_size():
    write_study([{"name": "rule.name=pc net.hidden=[8, 8]", "scores": [1, 2]}])
    labels = "labels={rule.name=pc: <b>PC_1, 'net.hidden=[8, 8]': 64, CartPole-v1: Pole}"
    assert main(["report", "study", labels, "panels=eval_return,return", "size=[4,2.5]"]) == 0
    assert Image.open("study/figures/learning.png").size == (1000, 625)
    page = Path("study/report.html").read_text("utf-8")
    assert "&lt;b&gt;PC_1 64" in page and "<h2>Pole</h2>" in page
    assert (
        r"\textless{}b\textgreater{}PC\_1 64 & 2 & 1.5"
        in Path("study/tables/results.tex").read_text()
    )
    assert read_csv_rows("study/results.csv")[0]["arm"] == "rule.name=pc net.hidden=[8, 8]"


def test_figure_has_selected_panels_and_labels(figures):
    write_two_task_study(env_ids=["A-v0"])
    labels = {"return": "Score", "env.id=A-v0 rule.name=pc": "Ours", "env.id=A-v0": "A"}
    report("study", panels=["eval_return", "return"], labels=labels)
    figure = figures["learning"]
    assert [ax.get_ylabel() for ax in figure.axes] == ["Evaluation return", "Score"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["A rule.name=bp", "Ours"]


def test_invalid_options_are_rejected_before_writing(capsys):
    write_two_task_study()
    for argument, message in {
        "panels=eval_retrun": "Did you mean 'eval_return'?",
        "metric=final_retrun": "Did you mean 'final_return'?",
        "metric=solved_at": "these runs have no 'solved_at'",
        "labels={rule.name=pcc: PC}": "Did you mean 'rule.name=pc'?",
        "labels={rule.name=pc: X, rule.name=bp: X}": "are both 'X'",
        "labels=PC": "labels must be a mapping",
        "size=[700,300]": "size must be",
        "score_ranges={A-v0: [0,1]}": "lacks B-v0",
        "score_ranges={A-v0: [1,1]}": "two different scores",
        "score_ranges={A-v0: [0,1], B-v0: [1,0]}": "must start with the worse mean_return",
    }.items():
        assert_cli_rejects(capsys, ["report", "study", argument], message)


def test_size_without_room_for_legend_is_rejected(capsys):
    write_study([{"name": "long " * 60, "scores": [1]}])
    arguments = ["report", "study", "panels=return", "size=[1.5,1.5]"]
    assert_cli_rejects(capsys, arguments, "size is too small")
