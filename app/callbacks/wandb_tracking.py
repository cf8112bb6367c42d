"""Selects the W&B run that a training run logs to, and starts and finishes it."""

import hashlib
import os
import secrets
from dataclasses import asdict
from typing import Any

from pytorch_lightning import Callback, Trainer

from inferl.app.artifacts.run_directory import RunDirectory
from inferl.app.config.schema import Config, flatten_config
from inferl.app.loggers.csv_logger import ResumableCsvLogger
from inferl.app.loggers.wandb_logger import ResumableWandbLogger
from inferl.app.training.signals import SignalHandler, is_sweep_agent_trial
from inferl.credentials import redact_config

IDENTITY_VARIABLES = {"id": "WANDB_RUN_ID", "project": "WANDB_PROJECT", "entity": "WANDB_ENTITY"}


class WandbTracking(Callback):
    """Adds a W&B logger on rank 0. Checkpoints identify its run, so a resume continues it."""

    def __init__(
        self,
        config: Config,
        directory: RunDirectory,
        csv_logger: ResumableCsvLogger,
        signal_handler: SignalHandler,
    ) -> None:
        self._config = config
        self._directory = directory
        self._csv_logger = csv_logger
        self._signal_handler = signal_handler
        self._identity: dict[str, Any] = {}
        self._logger: ResumableWandbLogger | None = None

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        agent_mode = "online" if is_sweep_agent_trial() else None
        mode = self._config.wandb.mode or os.environ.get("WANDB_MODE") or agent_mode
        mode = mode or self._identity.get("mode") or "offline"
        if mode == "disabled":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        previous_id = self._identity.get("id")
        self._identity = self._resolve_identity(mode)
        self._logger = ResumableWandbLogger(str(self._directory.path), self._signal_handler)
        settings = _build_settings(mode, is_resumed=self._identity["id"] == previous_id)
        self._logger.start_run(self._build_options(), settings)
        for row in self._csv_logger.read_metrics():
            self._logger.log_metrics(row)
        trainer.loggers = [*trainer.loggers, self._logger]

    def finish_run(self, summary: dict[str, Any]) -> None:
        """Send `summary`. The exit code is 0 only if its status is "finished"."""
        if self._logger is not None:
            signal_number = self._signal_handler.signal
            exit_codes = {"finished": 0, "stopped": 128 + signal_number if signal_number else 1}
            self._logger.finish_run(summary, exit_codes.get(summary["status"], 1))

    def _resolve_identity(self, mode: str) -> dict[str, Any]:
        """Take each field from the config, the environment, the checkpoint or the default."""
        # A rename keeps the inode, and a restore from a backup keeps the path. A copy has neither.
        path = self._directory.path
        path_hash = hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]
        directory_keys = [path_hash, str(path.stat().st_ino)]
        saved = dict(self._identity)
        if set(directory_keys).isdisjoint(saved.get("directory_keys", directory_keys)):
            del saved["id"]
        defaults = {"id": secrets.token_hex(4), "project": "inferl"}
        configured = asdict(self._config.wandb)
        identity = {
            key: configured.get(key) or os.environ.get(name) or saved.get(key) or defaults.get(key)
            for key, name in IDENTITY_VARIABLES.items()
        }
        return {**identity, "mode": mode, "directory_keys": directory_keys}

    def _build_options(self) -> dict[str, Any]:
        # An argument takes precedence over its WANDB_* variable, even if it is empty.
        options = {key: value for key, value in asdict(self._config.wandb).items() if value}
        options |= {key: self._identity[key] for key in (*IDENTITY_VARIABLES, "mode")}
        root_directory = os.environ.get("WANDB_DIR")
        if is_sweep_agent_trial():
            # W&B takes these from the agent, and warns about arguments.
            options |= dict.fromkeys(IDENTITY_VARIABLES)
            if root_directory == os.getcwd():  # the agent's default, not the user's choice
                root_directory = None
        return options | {
            "dir": root_directory or self._directory.path,
            "config": flatten_config(redact_config(asdict(self._config))),
            "allow_val_change": True,
            "reinit": "create_new",
        }

    def state_dict(self) -> dict[str, Any]:
        if self._logger is None or (run := self._logger.run) is None:
            return self._identity
        return self._identity | {"id": run.id, "project": run.project, "entity": run.entity or None}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._directory.last_checkpoint_path.exists():  # a new directory is a new W&B run
            self._identity = state_dict


def _build_settings(mode: str, *, is_resumed: bool) -> dict[str, Any]:
    """Return the defaults for `wandb.Settings` that no WANDB_* variable overrides."""
    defaults = {
        "console": "off",
        "quiet": True,
        "silent": mode != "online",
        "resume": "allow" if is_resumed and mode == "online" else None,
    }
    return {key: defaults[key] for key in defaults if f"WANDB_{key.upper()}" not in os.environ}
