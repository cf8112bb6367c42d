"""The `inferl` command. Each subcommand calls the public function of the same name."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from inferl.app import api
from inferl.app.config import presets, yaml_io
from inferl.app.config.loading import parse_override
from inferl.app.config.schema import has_key_prefix
from inferl.app.experiments.catalog import list_experiments
from inferl.app.experiments.commands import compare, reproduce, sweep
from inferl.app.training import commands
from inferl.app.training.cluster import get_process_group_rank
from inferl.app.training.exit_codes import prepare_process_exit, run_with_exit_code
from inferl.app.training.signals import ESCALATION_INTERVAL, SignalHandler
from inferl.errors import BadInputError, format_suggestion


class Command(NamedTuple):
    """A subcommand.

    Attributes:
        run: Maps the positional argument and the remaining arguments to the result to print.
        positional_name: The positional argument's name in the usage line, or "" if there is none.
        options_usage: The rest of the usage line.
        summary: The help text.
    """

    run: Callable[[Any, list[str]], object]
    positional_name: str
    options_usage: str
    summary: str


def _run_train(source: str, arguments: list[str]) -> Path | None:
    return _keep_on_rank_zero(commands.train(source, arguments))


def _run_resume(run: str, arguments: list[str]) -> Path | None:
    return _keep_on_rank_zero(commands.resume(run, arguments))


def _keep_on_rank_zero(directory: Path) -> Path | None:
    return directory if get_process_group_rank() == 0 else None


def _run_eval(run: str, arguments: list[str]) -> str:
    overrides = [item for item in arguments if has_key_prefix(parse_override(item)[0], ["env"])]
    options = _parse_options(
        [item for item in arguments if item not in overrides],
        ["episodes", "seed", "checkpoint", "video", "step_cap", "sample"],
    )
    return json.dumps(api.evaluate(run, overrides=overrides, **options))


def _run_export(run: str, arguments: list[str]) -> Path:
    if not arguments:
        raise BadInputError("Name the file to write: inferl export RUN FILE.onnx, or FILE.pt")
    file, *options = arguments
    return api.export(run, file, **_parse_options(options, ["checkpoint"]))


def _run_report(directory: str, arguments: list[str]) -> Path:
    options = _parse_options(arguments, ["metric", "labels", "panels", "size", "score_ranges"])
    return api.report(directory, **options)


def _run_list(_: None, arguments: list[str]) -> str:
    _parse_options(arguments, [])
    paths = presets.list_presets() | list_experiments()
    width = max(map(len, paths))
    return "\n".join(
        f"{name:{width}}  {yaml_io.read_yaml(path)['description']}" for name, path in paths.items()
    )


def _parse_options(arguments: list[str], valid_keys: list[str]) -> dict[str, Any]:
    options = dict(map(parse_override, arguments))
    for key in options.keys() - valid_keys:
        raise BadInputError(f"Unknown key {key!r}.{format_suggestion(key, valid_keys)}")
    return options


EXECUTION_USAGE = "[out=DIR] [workers=N] [executor=local|slurm] [dry_run=true] [key=value ...]"
COMMANDS = {
    "train": Command(_run_train, "PRESET|FILE.yaml", "[key=value ...]", "Train one agent."),
    "resume": Command(_run_resume, "RUN", "[steps=N] [key=value ...]", "Continue a run in place."),
    "eval": Command(
        _run_eval,
        "RUN",
        "[episodes=N] [seed=N] [checkpoint=last|best] [video=FILE] [step_cap=N] [sample=true] "
        "[env.KEY=VALUE ...]",
        "Evaluate a run, and print the returns as JSON.",
    ),
    "export": Command(
        _run_export,
        "RUN",
        "FILE.onnx|FILE.pt [checkpoint=last|best]",
        "Write the policy for ONNX or for torch.",
    ),
    "compare": Command(
        compare,
        "PRESET",
        "KEY=A,B ... [seeds=N] [lr_grid=A,B] [tuning_seeds=N] " + EXECUTION_USAGE,
        "Train every arm on several seeds, and write a report.",
    ),
    "reproduce": Command(
        reproduce,
        "NAME",
        "[seeds=N] " + EXECUTION_USAGE,
        "Reproduce a table or figure of the papers.",
    ),
    "report": Command(
        _run_report,
        "DIR",
        "[metric=NAME] [labels={NAME: LABEL}] [panels=A,B] [size=[W,H]] "
        "[score_ranges={TASK: [WORST,BEST]}]",
        "Write an HTML report, tables and figures for the runs in DIR.",
    ),
    "sweep": Command(
        sweep,
        "SWEEP.yaml",
        "[count=N] " + EXECUTION_USAGE,
        "Run a W&B sweep file, without an account.",
    ),
    "list": Command(_run_list, "", "", "List the presets and the papers' experiments."),
}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInputError(f"{message}. See `{self.prog} --help`.")


def _build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(prog="inferl", description="Reinforcement learning by inference.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            prog=f"inferl {name}",
            usage=f"inferl {name} {command.positional_name} {command.options_usage}",
            help=command.summary,
            description=command.summary,
            allow_abbrev=False,
        )
        subparser.set_defaults(positional=None)
        if command.positional_name:
            subparser.add_argument("positional", metavar=command.positional_name)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return its exit code. Only its result goes to standard output.

    Args:
        argv: The arguments. None reads `sys.argv`, and lets this function change the process's
            file descriptors and signal handlers.
    """
    is_entry_point = argv is None
    if is_entry_point:  # also redirect what C code prints
        sys.stdout = os.fdopen(os.dup(1), "w", errors="surrogateescape")
        os.dup2(2, 1)

    def run_command() -> None:
        try:
            namespace, arguments = _build_parser().parse_known_args(argv)
        except SystemExit:  # argparse has printed the help
            return
        with ExitStack() as stack, redirect_stdout(sys.stderr):
            if is_entry_point:  # outside training, Ctrl-C must also end a hang in C code
                handler = stack.enter_context(SignalHandler([signal.SIGINT]))
                stack.enter_context(handler.enforce_timeout(ESCALATION_INTERVAL))
                stack.enter_context(handler.raise_on_signal())
            result = COMMANDS[namespace.command].run(namespace.positional, arguments)
        if result is not None:
            print(result, flush=True)

    exit_code = run_with_exit_code(run_command)
    return prepare_process_exit(exit_code) if is_entry_point else exit_code
