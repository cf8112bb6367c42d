"""Writes report.html, results.csv, the tables and the figures."""

import base64
from pathlib import Path

import jinja2
from threadpoolctl import threadpool_limits

from inferl.app.artifacts import atomic_io
from inferl.app.reporting import tables, verdicts
from inferl.app.reporting.analysis import analyze_study
from inferl.app.reporting.comparisons import get_metric_sign
from inferl.app.reporting.figure_layout import FIGURE_WIDTH_INCHES, FigureLayout
from inferl.app.reporting.grouping import ArmRuns, StudyResults, collect_runs, find_differing_keys
from inferl.app.reporting.images import MAX_PLOTTED_ARMS, MAX_TASKS_WITH_OWN_FIGURES, render_images
from inferl.app.reporting.labels import assign_labels, describe_rule, list_label_keys
from inferl.app.reporting.metrics import get_summary_metric
from inferl.app.reporting.options import ReportOptions, validate_names
from inferl.app.reporting.panels import list_panel_names
from inferl.app.reporting.results_csv import format_results_csv
from inferl.app.reporting.sensitivity import describe_edges, list_tuned_keys
from inferl.app.reporting.statistics import IntervalEstimate
from inferl.app.reporting.table_formats import (
    format_interval,
    format_latex,
    format_markdown,
    format_number,
)


def write_report(root: Path, options: ReportOptions) -> Path:
    study = collect_runs(root)
    _validate_option_names(study, options)
    assign_labels(study, options.labels)
    analysis = analyze_study(study, options)
    arm_labels = list(dict.fromkeys(arm.label for arm in study.arms))
    layout = FigureLayout(arm_labels, options.size[0] if options.size else FIGURE_WIDTH_INCHES)
    with threadpool_limits(1):  # the products are small, and idle BLAS threads spin between them
        images = render_images(analysis, study.curves, layout, options)

    texts = {"results.csv": format_results_csv(study, analysis.tasks)}
    for name, table in tables.build_export_tables(analysis).items():
        texts[f"tables/{name}.md"] = format_markdown(table)
        texts[f"tables/{name}.tex"] = format_latex(table)
    texts["report.html"] = _load_template(layout).render(
        study=study, analysis=analysis, images=images, options=options
    )
    outputs = {
        f"{image.path}.{file_format}": content
        for by_name in images.values()
        for image in by_name.values()
        for file_format, content in image.contents.items()
    }
    outputs |= {name: text.encode(errors="replace") for name, text in texts.items()}
    page = root / "report.html"
    with atomic_io.translate_write_errors(page):
        for name, content in outputs.items():
            (root / name).parent.mkdir(exist_ok=True)
            with atomic_io.open_atomic(root / name) as file:
                file.write(content)
    return page


def _validate_option_names(study: StudyResults, options: ReportOptions) -> None:
    panel_names = list_panel_names(study.arms)
    validate_names("panels", options.panels, panel_names)
    label_keys = [*list_label_keys(study), *list_tuned_keys(study.arms), *panel_names]
    validate_names("labels", list(options.labels), label_keys)


def _collect_versions(arms: list[ArmRuns]) -> dict[str, set[str]]:
    versions: dict[str, set[str]] = {}
    for run in (run for arm in arms for run in arm.completed_runs):
        for library, version in run.summary.get("versions", {}).items():
            versions.setdefault(library, set()).add(version)
    return versions


def _load_template(layout: FigureLayout) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters.update(
        number=format_number,
        interval=format_interval,
        base64=lambda data: base64.b64encode(data).decode(),
        color=lambda label: layout.get_line_style(label)["color"],
        definition=get_summary_metric,
        sign=get_metric_sign,
        rule=describe_rule,
        edges=describe_edges,
        differing_keys=find_differing_keys,
        versions=_collect_versions,
    )
    templates.tests["estimate"] = lambda cell: isinstance(cell, IntervalEstimate)
    templates.tests["on_edge"] = lambda arm: bool(describe_edges(arm))
    templates.globals.update(
        tables=tables,
        verdicts=verdicts,
        arm_labels=layout.arm_labels,
        max_plotted_arms=MAX_PLOTTED_ARMS,
        max_tasks_with_own_figures=MAX_TASKS_WITH_OWN_FIGURES,
    )
    return templates.get_template("report.html.jinja")
