"""The import structure, and the installed package."""

import ast
import graphlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support.helpers import ROOT, build_environment

import inferl

SOURCE_DIRECTORY = ROOT / "src"
SCRIPT = """
import app, inferl, modules.network
from inferl.modules.dqn import DoubleDQN

assert "site" in inferl.__file__ and (app.OWNER, modules.network.OWNER) == ("user", "user")
overrides = "net.layers=modules.network:build", "rule.name=bp", "algo.learning_starts=5"
run = inferl.train("ddqn/cartpole", *overrides, steps=20)
print(DoubleDQN.load_from_checkpoint(run)([[0.0] * 4]).shape, inferl.report(run).name)
"""
NETWORK = """
from torch import nn

OWNER = "user"

def build(shape, output_count):
    return nn.Sequential(nn.Linear(shape[0], 3), nn.ReLU(), nn.Linear(3, output_count))
"""


@pytest.fixture(scope="module")
def import_graph():
    """Map each module to those that it imports anywhere, including inside functions."""
    paths = {}
    for directory, _, names in os.walk(SOURCE_DIRECTORY / "inferl", followlinks=True):
        for path in (Path(directory, name) for name in names if name.endswith(".py")):
            parts = path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts
            paths[".".join(parts).removesuffix(".__init__")] = path
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names} & paths.keys()
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{name} has a relative import"
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    graph[name] |= {submodule if submodule in paths else node.module} & paths.keys()
    assert "inferl.modules.algorithm" in graph["inferl.modules.dqn"]
    return graph


def test_imports_have_no_cycle(import_graph):
    order = list(graphlib.TopologicalSorter(import_graph).static_order())
    assert len(order) == len(import_graph)


@pytest.mark.parametrize(
    ("package", "allowed_prefixes"),
    [
        ("inferl.modules", ("inferl.datamodules.interface", "inferl.datamodules.settings")),
        ("inferl.datamodules", ()),
    ],
)
def test_imports_point_one_way(import_graph, package, allowed_prefixes):
    layers = ("inferl.app", "inferl.modules", "inferl.datamodules")
    violations = [
        (name, imported)
        for name, imports in import_graph.items()
        for imported in imports
        if name.startswith(package) and (imported == "inferl" or imported.startswith(layers))
        if not imported.startswith((package, *allowed_prefixes))
    ]
    assert not violations


@pytest.mark.parametrize("package", ["app", "configs", "datamodules", "modules"])
def test_top_level_directory_rejects_direct_import(package):
    command = [sys.executable, "-c", f"import {package}"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert f"ImportError: Import this package as inferl.{package}." in process.stderr


def test_installed_package_works_beside_user_packages():
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "runs", "tests")
    shutil.copytree(ROOT, "checkout", symlinks=True, ignore=ignored)
    install = ["-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([sys.executable, *install, "--target", "site", "./checkout"], check=True)
    shutil.rmtree("checkout")
    assert {path.name.partition("-")[0] for path in Path("site").iterdir()} == {"bin", "inferl"}

    Path("project/modules").mkdir(parents=True)
    Path("project/app.py").write_text("OWNER = 'user'")
    Path("project/modules/network.py").write_text(NETWORK)
    Path("project/script.py").write_text(SCRIPT)
    process = subprocess.run(
        [sys.executable, "script.py"],
        cwd="project",
        env=os.environ | {"PYTHONPATH": os.path.abspath("site")},
        capture_output=True,
        text=True,
    )
    assert process.stdout == "torch.Size([1, 2]) report.html\n", process.stderr


def test_version_matches_project_metadata():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert inferl.__version__ == project["version"]


def test_import_does_not_import_torch():
    code = "import inferl, sys; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], env=build_environment(), check=True)
