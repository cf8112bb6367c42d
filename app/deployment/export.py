"""Writes an agent's policy to a file, once that file's content has reproduced the agent."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from inferl.app.artifacts import atomic_io
from inferl.app.artifacts.checkpoint_metadata import format_network_source, format_space
from inferl.app.deployment import onnx_export, torch_export
from inferl.app.deployment.agent import Agent
from inferl.app.deployment.export_validation import (
    ExportError,
    find_inconsistent_outputs,
    validate_model,
)
from inferl.app.deployment.torch_policy import TorchPolicy
from inferl.credentials import redact_config
from inferl.errors import BadInputError

log = logging.getLogger("inferl")


def write_policy(agent: Agent, path: Path) -> None:
    """Write the format that the suffix of `path` selects, or raise BadInputError."""
    policy = TorchPolicy(agent)
    if not type(agent.module).__module__.startswith("inferl."):
        # A subclass may redefine its values, which does not prevent exporting its actions.
        for name in find_inconsistent_outputs(policy):
            policy.output_names.remove(name)
            log.warning("The export omits %s, which differs from the algorithm's own.", name)
    with _silence_exporter():
        data = _serialize_validated(policy, is_onnx=path.suffix.lower() == ".onnx")
    with atomic_io.translate_write_errors(path), atomic_io.open_atomic(path) as file:
        file.write(data)


def _serialize_validated(policy: TorchPolicy, *, is_onnx: bool) -> bytes:
    exporter = onnx_export if is_onnx else torch_export
    metadata = _collect_metadata(policy)
    for serialize in (exporter.serialize_batched, exporter.serialize_sample_loop):
        try:
            data = serialize(policy, metadata)
            validate_model(exporter.load_model(data, policy), policy)
            return data
        except ExportError as error:
            failure = error
    cause = str(failure).strip().partition("\n")[0]
    raise BadInputError(
        f"{format_network_source(policy.agent.config)} cannot be exported to "
        f"{'ONNX' if is_onnx else 'torch'}: {cause}"
    )


def _collect_metadata(policy: TorchPolicy) -> dict[str, str]:
    """Describe the policy with strings, which are the only values that ONNX's metadata has."""
    agent = policy.agent
    config = agent.config
    env_settings = redact_config(asdict(config))["env"]
    del env_settings["kwargs"]  # may hold local paths
    return {
        "inferl_version": import_module("inferl").__version__,
        "algorithm": config.algo.name,
        "rule": config.rule.name,
        "env_id": config.env.id,
        "env_settings": json.dumps(env_settings),
        "observation_space": format_space(agent.spaces.description["observation"]),
        "action_space": format_space(agent.spaces.description["action"]),
        "inputs": json.dumps(list(policy.leaves)),
        "outputs": json.dumps(policy.output_names),
        "env_steps": str(agent.counters.steps),
    }


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide torch's warnings about its internals, and the graphs that it prints on a failure."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous_level)
