"""inferl: reinforcement learning by predictive coding and variational inference."""

import logging

from inferl.app.api import evaluate, export, load_agent, report
from inferl.app.experiments.commands import compare, reproduce, sweep
from inferl.app.rule_api import check_rule, run_inference
from inferl.app.training.commands import build_experiment, resume, train
from inferl.errors import BadInputError, TrainingError

__version__ = "0.7.0"
__all__ = [
    "BadInputError",
    "TrainingError",
    "build_experiment",
    "check_rule",
    "compare",
    "evaluate",
    "export",
    "load_agent",
    "report",
    "reproduce",
    "resume",
    "run_inference",
    "sweep",
    "train",
]

_log = logging.getLogger("inferl")
_log.addHandler(logging.StreamHandler())
_log.setLevel(logging.INFO)
_log.propagate = False
