import shutil
from pathlib import Path

import numpy as np
import pytest
from support.helpers import ROOT, read_csv_rows
from support.reports import write_run

from inferl import BadInputError, report
from inferl.app.reporting.curves import align_curves, make_return_series
from inferl.app.reporting.metrics import SUMMARY_METRICS


def test_curves_span_common_range_and_extend_diverged_run():
    runs = [
        write_run("a", [1, 2, 3]),
        write_run("b", [5, 6, 7, 8]),
        write_run("c", [9], diverged=True),
    ]
    x, by_seed = align_curves(runs, make_return_series("step"))
    assert (x.tolist(), by_seed.tolist()) == ([10, 20, 30], [[1, 2, 3], [5, 6, 7], [9, 9, 9]])
    runs[1].directory.timing_path.write_text("step,seconds\n20,0.2\n")
    assert make_return_series("seconds")(runs[1]).index.tolist() == pytest.approx(
        [0.1, 0.2, 1.1, 2]
    )


def test_fraction_of_peak_compares_tenths_of_steps():
    runs = write_run("collapsed", [1] * 8 + [9, 7] + [2] * 8 + [3, 1]), write_run("low", [-1] * 20)
    np.testing.assert_equal(
        list(map(SUMMARY_METRICS["share_of_peak"].compute_value, runs)), [0.25, np.nan]
    )


def test_report_groups_runs_and_escapes_names():
    markup_name = "=1+<script>$\\frac{$</script>"
    for seed in range(4):
        common = {"seed": seed, "wandb.notes": f"run {seed}", "env.id": markup_name}
        write_run(f"pc{seed}", [10 + seed, 20 + seed], common)
        write_run(f"deep/er/bp{seed}", [seed, seed], {**common, "rule.name": "bp"})
    write_run("copy", [3, 3], {**common, "rule.name": "bp"})
    failed = {"status": "failed", "diverged": True, "error": "It <b>diverged</b>"}
    write_run("diverged", [6.5], {**common, "rule.name": "bp", "seed": 4}, **failed)
    write_run("stopped", [999], {**common, "seed": 5}, status="stopped")

    page = report("study").read_text("utf-8")
    bp, pc = read_csv_rows("study/results.csv")
    assert [(r["rule.name"], r["seeds"], r["diverged"], r["mean_return"]) for r in (bp, pc)] == [
        ("bp", "5", "1", "2.5"),
        ("pc", "4", "0", "16.5"),
    ]
    assert 15 <= float(pc["ci_low"]) < 16.5 < float(pc["ci_high"]) <= 18
    assert (pc["final_return"], pc["task"]) == ("21.5", f"'{markup_name}")
    assert "<script" not in page and "It &lt;b&gt;diverged" in page and "://" not in page
    assert "<b>rule.name=pc</b> beats <b>rule.name=bp</b>" in page
    assert "1 of 5 seeds diverged" in page and "1 of 5 runs did not finish" in page
    assert Path("study/figures/learning.pdf").read_bytes().startswith(b"%PDF")
    assert Path("study/figures/learning.png").read_bytes().startswith(b"\x89PNG")


def test_report_reads_released_run_directories():
    shutil.copytree(ROOT / "tests/data/format-1", "study")
    report("study")
    assert [row["algo.name"] for row in read_csv_rows("study/results.csv")] == ["ddqn", "dvdqn"]


def test_report_rejects_directory_without_valid_results():
    with pytest.raises(BadInputError, match="not a directory"):
        report("study")
    write_run("a", [1], status="running")
    with pytest.raises(BadInputError, match="has finished"):
        report("study")
    write_run("b", ["oops"], {"seed": 1})
    with pytest.raises(BadInputError, match=r"b/episodes\.csv.*oops"):
        report("study")
    assert not Path("study/report.html").exists()


def test_steps_to_solve_is_full_budget_after_divergence():
    run = write_run("a", [0] * 4, {"updates": 1000}, status="failed", diverged=True, updates=40)
    run.directory.metrics_path.write_text("step,optimal_value_loss,wrong_states\n39,1e9,0\n")
    assert [SUMMARY_METRICS[name].compute_value(run) for name in ("solved_at", "solved")] == [
        1000,
        0,
    ]
    run = write_run("b", [0] * 4)
    run.directory.metrics_path.write_text(
        "step,optimal_value_loss,wrong_states\n20,0,1\n40,0.001,0\n"
    )
    assert [SUMMARY_METRICS[name].compute_value(run) for name in ("solved_at", "solved")] == [40, 1]


def test_significance_ignores_seeds_without_score():
    for seed in range(4):
        write_run(f"pc{seed}", [10 + seed] * (seed < 2), {"seed": seed}, diverged=seed >= 2)
        write_run(f"bp{seed}", [seed], {"seed": seed, "rule.name": "bp"})
    page = report("study").read_text("utf-8")
    assert "of 4 have a score" in page and "is withheld" in page and "beats <b>" not in page
    assert [row["mean_return_seeds"] for row in read_csv_rows("study/results.csv")] == ["4", "2"]
