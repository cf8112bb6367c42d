import importlib
import shutil
import sys
import types
from importlib.util import spec_from_file_location
from pathlib import Path

import gymnasium as gym
import pytest
from support.helpers import SMALL_RUN_OVERRIDES, read_summary

from inferl import BadInputError, resume, train
from inferl.app.artifacts.source_hash import hash_sources
from inferl.app.config.loading import load_config
from inferl.app.experiments.local_executor import run_trials
from inferl.app.experiments.trial import TrialSpec

PROJECT = {
    "grids/__init__.py": """
import gymnasium as gym
from gymnasium.envs.registration import WrapperSpec
wrapper = WrapperSpec("Bonus", "grid_wrappers:Bonus", {})
gym.register("Grid-v0", "grids.grid:Grid", max_episode_steps=4, additional_wrappers=(wrapper,))
gym.register("Other-v0", "grids.other:Other")
""",
    "grids/grid.py": """
import importlib
from toy_envs import ConstantRewardEnv

class Grid(ConstantRewardEnv):
    def __init__(self, plugin=None):
        super().__init__()

    def load_modules(self, plugin, level):
        importlib.import_module(".physics", __package__)
        importlib.import_module(f"grids.levels.{level}")
        importlib.import_module(plugin)
""",
    "grids/physics.py": "",
    "grids/levels/easy.py": "",
    "grids/other.py": "",
    "grid_wrappers.py": "import gymnasium\nclass Bonus(gymnasium.Wrapper): pass",
    "grid_plugin.py": "",
    "grid_unrelated.py": "",
}
SCRIPT = """
import gymnasium as gym
from toy_envs import ConstantRewardEnv
from inferl import train

REWARDS = {"goal": 101}
REWARDS["hole"] = 102
steps = 106

def get_reward():
    return REWARDS["goal"] * 103

def main():
    class Local(ConstantRewardEnv):
        def step(self, action):
            steps = 0
            return steps, get_reward() + 104, False, False, {}

    gym.register("Grid-v0", ENTRY_POINT, max_episode_steps=105)
    if False:
        train("dqn", steps=steps, seed=107)
    print(108)

if __name__ == "__main__":
    main()
"""


@pytest.fixture(autouse=True)
def _write_project(monkeypatch, tmp_path):
    for name, source in PROJECT.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    unload_project()


def unload_project():
    for name in [name for name in sys.modules if name.startswith(("grids", "grid_"))]:
        del sys.modules[name]
    for env_id in ("Grid-v0", "Other-v0"):
        gym.registry.pop(env_id, None)


def edit_file(name):
    Path(name).write_text(Path(name).read_text() + "\nEDITED = True\n")


def make_config(env_id="grids:Grid-v0"):
    return load_config("dqn", [{"env.id": env_id, "env.kwargs.plugin": "grid_plugin"}])


@pytest.mark.parametrize("env_id", ["grids:Grid-v0", "Grid"])
def test_trial_identity_depends_on_exactly_the_used_files(env_id):
    for name in ("grids", "grid_unrelated"):
        importlib.import_module(name)
    ignored_files = []
    for name in PROJECT:
        directory = TrialSpec.from_config(Path(), make_config(env_id)).directory.path
        edit_file(name)
        if TrialSpec.from_config(Path(), make_config(env_id)).directory.path == directory:
            ignored_files.append(name)
    assert ignored_files == ["grids/other.py", "grid_unrelated.py"]


def test_trial_fails_if_code_is_edited_before_it_starts():
    job = TrialSpec.from_config(Path(), make_config())
    edit_file("grids/grid.py")
    ((_, error),) = run_trials([job], workers=1)
    assert "edited" in error and not job.directory.path.exists()


def test_hashes_are_equal_after_move_to_editable_install(monkeypatch, tmp_path):
    class EditableFinder:
        def find_spec(self, name, path, target=None):
            if name == "grids":
                return spec_from_file_location(name, tmp_path / "source/__init__.py")

    expected_hashes = hash_sources(make_config())
    unload_project()
    shutil.move("grids", "source")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, EditableFinder()])
    assert hash_sources(make_config()) == expected_hashes


def test_resume_rejects_edited_code_unless_allowed():
    importlib.import_module("grids.grid")
    edit_file("grids/grid.py")  # after the import, so the run has the earlier version
    run = train(
        "dqn", SMALL_RUN_OVERRIDES, {"env.id": "grids:Grid-v0", "net.backend": "torch"}, steps=4
    )
    for steps in (8, 12):  # the second iteration shows that the permission is not saved
        unload_project()
        with pytest.raises(BadInputError, match=r"grids/grid\.py\. .*allow_code_changes=true"):
            resume(run, steps=steps)
        assert read_summary(resume(run, steps=steps, allow_code_changes=True))["env_steps"] == steps
        edit_file("grids/grid.py")


@pytest.mark.parametrize("entry_point", ["Local", "lambda: Local()"])
def test_script_hash_covers_only_env_definitions(entry_point, monkeypatch):
    def hash_script(source):
        unload_project()
        Path("driver.py").write_text(source.replace("ENTRY_POINT", entry_point))
        script = types.ModuleType("__main__")
        script.__file__ = str(Path("driver.py").absolute())
        monkeypatch.setitem(sys.modules, "__main__", script)
        exec(Path("driver.py").read_text(), vars(script))
        return hash_sources(make_config("Grid-v0"))

    original = hash_script(SCRIPT)
    tracked = [n for n in range(1, 9) if hash_script(SCRIPT.replace(f"10{n}", "9")) != original]
    assert tracked == [1, 2, 3, 4, 5]
