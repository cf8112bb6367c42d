"""The public functions that read finished runs.

torch and Lightning take seconds to import, so each validates what it can before importing them.
"""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config.loading import Override
from inferl.app.config.schema import Config, PositiveInt
from inferl.app.config.type_hints import get_field_types
from inferl.app.config.validation import validate_value
from inferl.app.deployment.env_overrides import apply_env_overrides, parse_env_overrides
from inferl.app.episode_info import average_infos
from inferl.app.reporting.options import parse_options
from inferl.app.training.exit_codes import convert_system_exit
from inferl.app.training.objects import bind_stored_objects
from inferl.errors import BadInputError

if TYPE_CHECKING:
    from inferl.app.deployment.agent import Agent

type Objects = Sequence[Callable[..., Any]] | Mapping[str, Callable[..., Any]]


@convert_system_exit()
def load_agent(run: str | Path, checkpoint: str = "last", *, objects: Objects = ()) -> "Agent":
    """Load a trained agent. The environment is not needed.

    Args:
        run: A run directory, or a checkpoint file.
        checkpoint: `last` or `best`, for a run directory.
        objects: The callables that the run was given and that cannot be imported by name. They are
            matched by name and content. A mapping such as `{"net.layers": build}` skips that check.
    """
    path = _find_checkpoint(run, checkpoint)
    from inferl.app.artifacts import checkpoint_io
    from inferl.app.deployment.agent import Agent

    state = checkpoint_io.load_checkpoint(path, include_experience=False)
    bind_stored_objects(state["config"], objects or ())
    return Agent.from_checkpoint(state)


@convert_system_exit()
def evaluate(
    run: str | Path,
    episodes: int = 20,
    seed: int = 0,
    checkpoint: str = "last",
    video: str | Path | None = None,
    step_cap: int | None = None,
    *,
    sample: bool = False,
    overrides: Override = (),
    objects: Objects = (),
    **values: Any,
) -> dict[str, Any]:
    """Run episodes, with seeds that neither training nor its evaluations used.

    Args:
        run: A run directory, or a checkpoint file.
        episodes: The number of episodes.
        seed: Determines the episodes' seeds.
        checkpoint: `last` or `best`, for a run directory.
        video: An .mp4 or .gif file to record the first episode in.
        step_cap: Replaces the run's `eval.step_cap`.
        sample: Sample the actions as training does, instead of taking the greedy ones.
        overrides: Changes to `env.*` keys that keep the spaces: a "key=value" string, a mapping,
            or a list of them.
        objects: As in `load_agent`, including the environment factory.
        **values: Further overrides, as in `train`: `env={"kwargs": {...}}` or `env=factory`.

    Returns:
        `mean_return`, `std_return`, `episodes`, `returns`, and `capped_episodes`, the number of
        episodes that the step cap truncated. If the episodes report them, also `success_rate`, and
        the mean `info_KEY` for each of `env.info_keys`.
    """
    video_path = None if video is None else _validate_output_path("video", video, ".mp4", ".gif")
    episodes = validate_value("episodes", episodes, PositiveInt)
    seed = validate_value("seed", seed, get_field_types(Config)["seed"])
    step_cap = validate_value("step_cap", step_cap, PositiveInt | None)
    sample = validate_value("sample", sample, bool)
    env_layers = parse_env_overrides([overrides, values])
    path = _find_checkpoint(run, checkpoint)
    import inferl.app.training.preload  # noqa: F401
    from inferl.seeding import SeedStream, preserve_global_rng_state

    # Loading the agent imports users' modules, which may seed or sample the global generators.
    with preserve_global_rng_state():
        agent = load_agent(path, objects=objects)
        agent.config.eval.step_cap = step_cap or agent.config.eval.step_cap
        agent.config.env = apply_env_overrides(agent.config, env_layers)
        agent.spaces.configure_masks(agent.config.env)
        result = agent.evaluate(episodes, seed, SeedStream.EVALUATION, video_path, sample=sample)
    return {
        "mean_return": statistics.fmean(result.returns),
        "std_return": statistics.pstdev(result.returns),
        "episodes": episodes,
        "capped_episodes": result.capped_count,
        **average_infos(result.infos),
        "returns": result.returns,
    }


@convert_system_exit()
def export(
    run: str | Path, file: str | Path, checkpoint: str = "last", *, objects: Objects = ()
) -> Path:
    """Write the policy, with its preprocessing, to `file`, and return that path.

    The suffix selects the format: ONNX for .onnx, and `torch.export` for .pt or .pt2. The other
    arguments are those of `load_agent`.
    """
    path = _validate_output_path("The model's file", file, ".onnx", ".pt", ".pt2")
    agent = load_agent(run, checkpoint, objects=objects)
    from inferl.app.deployment.export import write_policy

    write_policy(agent, path)
    return path


def report(
    directory: str | Path,
    *,
    metric: str | None = None,
    labels: Mapping[str, str] | None = None,
    panels: str | Sequence[str] | None = None,
    size: Sequence[float] | None = None,
    score_ranges: Mapping[str, Sequence[float]] | None = None,
) -> Path:
    """Write report.html, results.csv, tables/ and figures/ for the runs below `directory`.

    Args:
        directory: A study's directory, or any directory of runs.
        metric: The summary metric of the verdict and the aggregates, such as `final_eval_return`.
        labels: Display names for arms, `key=value` parts of their names, tasks, panels and tuned
            keys.
        panels: The curves of the learning figure: `return`, `return_by_episode`,
            `return_by_seconds`, `energy_by_iteration`, or columns of metrics.csv.
        size: The learning figure's width and height in inches. Other figures take the width.
        score_ranges: For each task, the two scores that the aggregates normalise to 0 and 1.
            By default, those of its worst and its best run.

    Returns:
        The path of report.html.
    """
    options = parse_options(metric, labels, panels, size, score_ranges)
    from inferl.app.reporting.html_report import write_report

    return write_report(Path(directory).expanduser(), options)


def _find_checkpoint(run: str | Path, checkpoint: str) -> Path:
    path = Path(run).expanduser()
    if not path.is_file():
        directory = RunDirectory.open_existing(path)
        name = validate_value("checkpoint", checkpoint, Literal["last", "best"])
        return directory.best_checkpoint_path if name == "best" else directory.last_checkpoint_path
    if checkpoint != "last":
        raise BadInputError(f"checkpoint={checkpoint} needs a run directory, and {run} is a file.")
    return path


def _validate_output_path(key: str, name: str | Path, *suffixes: str) -> Path:
    path = Path(validate_value(key, name, str)).expanduser()
    if path.suffix.lower() not in suffixes:
        raise BadInputError(f"{key} must end in {' or '.join(suffixes)}, and {name} does not.")
    if not path.parent.is_dir():
        raise BadInputError(f"Cannot write {path}: there is no directory {path.parent}.")
    return path
