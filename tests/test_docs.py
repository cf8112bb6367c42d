"""Runs the examples in README.md and docs/, and checks their links.

A page's code blocks are processed in order, in one directory and one Python namespace:

- A block whose first line is a comment with a file name is saved as that file.
- Any other Python block is executed.
- An `inferl` command is run if it names a path under runs/. Any other would take too long, so only
  its config is validated.
"""

import importlib
import inspect
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from support.helpers import ROOT, read_csv_rows

import inferl
from inferl.app.cli import main
from inferl.app.config.loading import load_config

README = ROOT / "README.md"
DOCS = ROOT / "docs"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FILE_NAME_COMMENT = re.compile(r"# (\w+\.(?:py|yaml))\n")
RELATIVE_LINK = re.compile(r"\]\(([^):#]*)#?([^):]*)\)")


def extract_code_blocks(page):
    """Return the (language, source) of each code block."""
    return CODE_BLOCK.findall(page.read_text("utf-8"))


def extract_commands(shell_source):
    """Return the arguments of each `inferl` command."""
    lines = shell_source.replace("\\\n", "").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines]
    return [command[1:] for command in commands if command[:1] == ["inferl"]]


def extract_anchors(page):
    """Return the anchor that GitHub generates for each heading."""
    prose = CODE_BLOCK.sub("", page.read_text("utf-8"))
    headings = re.findall(r"^#+ (.*)$", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def validate_study(study, *_):
    for arm in study.arms:
        arm.build_config({})


def run_command(arguments):
    with pytest.MonkeyPatch.context() as patch:
        if not any("runs/" in argument for argument in arguments):
            patch.setattr("inferl.app.training.commands.train", load_config)
            patch.setattr("inferl.app.experiments.commands._run_study_and_report", validate_study)
        assert main(arguments) == 0, arguments


def run_examples(page):
    namespace = {"__name__": "__main__"}
    for language, source in extract_code_blocks(page):
        assert language in ("python", "sh", "yaml"), f"{page.name}: unknown language {language!r}"
        if match := FILE_NAME_COMMENT.match(source):
            Path(match[1]).write_text(source, "utf-8")
            importlib.invalidate_caches()
        elif language == "python":
            exec(compile(source, f"<{page.name}>", "exec"), namespace)
        else:
            assert language == "sh", f"{page.name}: a YAML block must start with its file name"
            for arguments in extract_commands(source):
                run_command(arguments)


def check_configuring_results(_):
    config = load_config("experiment.yaml", ["rule.name=bp"])
    assert config.optim.lr == 0.001
    assert config.optim.decay_steps == config.steps == 50_000


def check_environments_results(output_lines):
    assert json.loads(output_lines[1])["mean_return"] == -5


def check_extending_results(_):
    arms = read_csv_rows("runs/study/results.csv")
    assert [arm["algo.temperature"] for arm in arms] == ["", "", "0.05", "0.05"]
    compiled_loss = float(read_csv_rows("runs/compiled/metrics.csv")[-1]["loss"])
    numpy_loss = float(read_csv_rows("runs/soft/metrics.csv")[-1]["loss"])
    assert compiled_loss == pytest.approx(numpy_loss, rel=0.05)


def check_sweeps_results(output_lines):
    assert [line.split()[0] for line in output_lines[:5]] == ["rank", *"1234"]


def check_solvers_results(_):
    assert len(Path("jacobi.py").read_text().splitlines()) < 40
    arms = read_csv_rows("runs/solvers/results.csv")
    assert [arm["rule.solver"] for arm in arms] == ["sequential", "jacobi:JacobiSolver"]


NEXT_PAGES = {"comparing.md": "reports.md"}  # each uses the runs of the page before it
RESULT_CHECKS = {
    "configuring.md": check_configuring_results,
    "environments.md": check_environments_results,
    "extending.md": check_extending_results,
    "solvers.md": check_solvers_results,
    "sweeps.md": check_sweeps_results,
}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_code_blocks(page) and page.name not in NEXT_PAGES.values()],
    ids=lambda page: page.name,
)
def test_examples_run(page, capsys):
    run_examples(page)
    if next_name := NEXT_PAGES.get(page.name):
        run_examples(DOCS / next_name)
    if check_results := RESULT_CHECKS.get(page.name):
        check_results(capsys.readouterr().out.splitlines())


def test_result_checks_name_existing_pages():
    assert RESULT_CHECKS.keys() <= {page.name for page in PAGES}


def test_key_reference_matches_schema():
    expected = runpy.run_path(str(DOCS / "make_keys.py"))["render_page"]()
    assert (DOCS / "keys.md").read_text("utf-8") == expected, "run python docs/make_keys.py"


def test_api_reference_matches_signatures():
    reference = (DOCS / "api.md").read_text("utf-8")
    for name in inferl.__all__:
        if inspect.isfunction(function := getattr(inferl, name)):
            parameters = inspect.signature(function).parameters.values()
            signature = inspect.Signature(
                [parameter.replace(annotation=parameter.empty) for parameter in parameters]
            )
            assert f"`{name}{signature}`".replace("'", '"') in reference


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for relative_path, anchor in RELATIVE_LINK.findall(page.read_text("utf-8")):
        target = page.parent / relative_path if relative_path else page
        assert target.is_file(), relative_path
        assert not anchor or anchor in extract_anchors(target), f"{relative_path}#{anchor}"


def test_readme_links_every_page():
    linked_paths = {ROOT / path for path, _ in RELATIVE_LINK.findall(README.read_text("utf-8"))}
    assert set(PAGES) - linked_paths == {README}


def test_mentioned_pages_and_scripts_exist():
    sources = [
        path
        for directory in ("app", "benchmarks", "configs", "datamodules", "modules")
        for pattern in ("*.py", "*.yaml")
        for path in (ROOT / directory).rglob(pattern)
    ]
    for path in [README, *DOCS.glob("*.md"), *sources]:
        for name in re.findall(r"\b(?:docs|benchmarks)/[\w-]+\.(?:md|py)", path.read_text("utf-8")):
            assert (ROOT / name).is_file(), f"{path} mentions {name}"
