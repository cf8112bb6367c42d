"""Writes run directories and studies for the tests of reports, without training."""

import html
import json
import re
from pathlib import Path

from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config import yaml_io
from inferl.app.reporting.run_record import RunRecord


def write_run(path, returns, settings=(), **summary):
    directory = RunDirectory(Path("study", path))
    directory.path.mkdir(parents=True)
    directory.config_path.write_text(yaml_io.dump_yaml(dict(settings)))
    lines = [f"{10 * n},{n},{value},10" for n, value in enumerate(returns, 1)]
    directory.episodes_path.write_text("\n".join(["step,episode,return,length", *lines]))
    directory.metrics_path.write_text("step\n")
    counts = {"env_steps": 10 * len(returns), "train_seconds": 2.0}
    directory.summary_path.write_text(json.dumps({"status": "finished", **counts, **summary}))
    return RunRecord(directory)


def write_study(arms):
    """Write a run for each of an arm's `scores` and its `settings`, and then study.json."""
    entries = []
    for index, arm in enumerate(arms):
        names = [f"{index}-{seed}" for seed in range(len(arm["scores"]))]
        for seed, (name, score) in enumerate(zip(names, arm["scores"], strict=True)):
            run = write_run(name, [score, score], {"seed": seed, **arm.get("settings", {})})
            run.directory.metrics_path.write_text(f"step,eval_return\n10,0\n20,{-score}\n")
        labels = {"name": arm["name"], "task": arm.get("task"), "tuning": arm.get("tuning", [])}
        entries.append({**labels, "published": {}, "runs": names})
    study = {"title": "", "keys": [], "notes": [], "measures": [], "curves": [], "arms": entries}
    Path("study/study.json").write_text(json.dumps(study))


def read_page_text(path):
    text = re.sub(r"<[^>]*>", "", Path(path).read_text("utf-8").replace("<td", " <td"))
    return " ".join(html.unescape(text).split())


def read_markdown_rows(path):
    """Return the rows of a table without escaped bars, as dictionaries."""
    lines = Path(path).read_text("utf-8").splitlines()
    header, _, *rows = (line[2:-2].split(" | ") for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]
