"""Lightning's own features, through a user's Trainer and through `inferl.train`."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from support.helpers import (
    ROOT,
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_OVERRIDES,
    assert_same_run,
    needs_gpu,
    read_checkpoint,
    read_csv_rows,
    read_summary,
)

from inferl import BadInputError, build_experiment, load_agent, resume, train
from inferl.modules.actor_critic import PPO
from inferl.modules.dqn import DoubleDQN

pytestmark = pytest.mark.filterwarnings("ignore:Using ModelCheckpoint with manual optimization")
OBSERVATIONS = np.random.default_rng(0).normal(0, 0.1, (5, 4)).astype(np.float32)


def get_overrides(preset, **values):
    overrides = SMALL_POLICY_OVERRIDES.get(preset, SMALL_RUN_OVERRIDES)
    return {**overrides, "net.backend": "torch", "rule.name": "bp", "steps": 300, **values}


def fit(preset, overrides=(), ckpt_path=None, **options):
    module, datamodule = build_experiment(preset, get_overrides(preset), overrides)
    has_checkpoints = any(isinstance(c, ModelCheckpoint) for c in options.get("callbacks", []))
    defaults = {"accelerator": "cpu", "max_epochs": -1, "logger": False}
    trainer = Trainer(
        **defaults | options,
        enable_checkpointing=has_checkpoints,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, datamodule, ckpt_path=ckpt_path)
    return trainer, module, datamodule


def assert_same_weights(module, run):
    expected = read_checkpoint(run)["state_dict"]
    torch.testing.assert_close(dict(module.state_dict()), dict(expected), rtol=0, atol=0)


class MetricRecorder(Callback):
    def __init__(self):
        self.env_steps = set()

    def on_train_batch_end(self, trainer, module, *_):
        if "env_steps" in trainer.callback_metrics:
            self.env_steps.add(int(trainer.callback_metrics["env_steps"]))
        module.log("constant", 7.0)


@pytest.mark.parametrize("preset", ["ddqn", "ppo"])
def test_user_trainer_matches_train(preset):
    run = train(preset, get_overrides(preset))
    logger, recorder = CSVLogger("logs"), MetricRecorder()
    trainer, module, _ = fit(preset, logger=logger, callbacks=[recorder])
    assert_same_weights(module, run)
    assert trainer.global_step == read_summary(run)["updates"] > 0
    assert recorder.env_steps == set(range(50, 301, 50))
    expected_rows = read_csv_rows(run / "metrics.csv")
    logged_rows = [row for row in read_csv_rows(f"{logger.log_dir}/metrics.csv") if row["lr"]]
    assert [{key: row[key] for key in expected_rows[0]} for row in logged_rows] == expected_rows
    for name in ("loss", "energy", "recent_return", "eval_return"):
        assert trainer.callback_metrics[name].item() == float(expected_rows[-1][name])


@pytest.mark.parametrize("preset", ["ddqn", "ppo", "reinforce"])
def test_max_steps_is_exact_and_resumes_exactly(preset):
    overrides = {"ddqn": {"algo.gradient_steps": 2}, "ppo": {}}.get(preset, {"algo.epochs": 2})
    trainer, _, datamodule = fit(preset, overrides, max_steps=5)
    assert trainer.global_step == datamodule.progress.updates == 5
    assert trainer.callback_metrics["loss"].isfinite()
    trainer.save_checkpoint("five.ckpt")
    _, module, _ = fit(preset, overrides, ckpt_path="five.ckpt")
    assert_same_weights(module, train(preset, get_overrides(preset), overrides))


def test_max_epochs_counts_rows():
    _, _, datamodule = fit("ddqn", max_epochs=3)
    assert datamodule.progress.steps == 150


def test_model_checkpoint_saves_at_multiples_of_global_step():
    callback = ModelCheckpoint("saved", "{step}", every_n_train_steps=10, save_top_k=-1)
    run = train("ppo", get_overrides("ppo"), callbacks=[callback])
    assert {path.name for path in Path("saved").iterdir()} == {
        f"step={step}.ckpt" for step in (10, 20, 30)
    }
    assert_same_run(run, train("ppo", get_overrides("ppo")))
    forked = train("ppo", get_overrides("ppo"), ckpt_path="saved/step=10.ckpt")
    assert_same_run(forked, run)


def test_model_checkpoint_keeps_best_evaluation():
    callback = ModelCheckpoint("saved", monitor="eval_return", mode="max")
    fit("ppo", callbacks=[callback])
    run = train("ppo", get_overrides("ppo"))
    assert callback.best_model_score == read_summary(run)["best_eval_return"]
    actual, expected = load_agent(callback.best_model_path), load_agent(run, "best")
    assert actual.values(OBSERVATIONS[0]) == expected.values(OBSERVATIONS[0])
    _, module, _ = fit("ppo", ckpt_path=callback.best_model_path)
    assert_same_weights(module, run)


@pytest.mark.parametrize(("metric", "expected_steps"), [("eval_return", 300), ("loss", 150)])
def test_early_stopping_counts_values_of_monitored_metric(metric, expected_steps):
    callback = EarlyStopping(metric, min_delta=1e9, patience=2)
    _, _, datamodule = fit("ddqn", {"steps": 1000}, callbacks=[callback])
    assert datamodule.progress.steps == expected_steps


def test_early_stopping_reports_unknown_metric_at_first_evaluation():
    with pytest.raises(RuntimeError, match="`los` which is not available"):
        fit("ddqn", {"steps": 10**9}, callbacks=[EarlyStopping("los")])


def test_configured_callbacks_and_loggers_are_used():
    arguments = [
        "callbacks=[{class_path: pytorch_lightning.callbacks.EarlyStopping, "
        "init_args: {monitor: loss, min_delta: 1e9, patience: 1}}]",
        "loggers=[{class_path: pytorch_lightning.loggers.CSVLogger, init_args: {save_dir: logs}}]",
    ]
    run = train("ddqn", get_overrides("ddqn"), arguments, callbacks=[MetricRecorder()])
    summary = read_summary(run)
    assert (summary["status"], summary["stopped_early"]) == ("finished", True)
    assert read_checkpoint(run)["ReplayDataModule"]["progress"]["steps"] == 100
    assert read_csv_rows(run / "metrics.csv")[-1]["constant"] == "7.0"
    (logged_path,) = Path("logs").rglob("metrics.csv")
    assert [row["step"] for row in read_csv_rows(logged_path) if row["lr"]] == ["50", "100"]
    resume(run, "callbacks=[]", "loggers=[]")
    assert read_summary(run)["env_steps"] == 300


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"callbacks": [CSVLogger("logs")]}, "is not a Lightning Callback"),
        ({"loggers": "csv"}, "is not a Lightning Logger"),
        ("callbacks=[{class_path: pathlib.Path}]", "not a subclass of Lightning's Callback"),
        ("callbacks=[{class: x}]", "class_path"),
        ("callbacks=[{class_path: pytorch_lightning.callbacks.EarlyStopping}]", "monitor"),
    ],
)
def test_invalid_callback_or_logger_is_rejected(values, message):
    arguments, keywords = ([], values) if isinstance(values, dict) else ([values], {})
    with pytest.raises(BadInputError, match=message):
        train("ddqn", get_overrides("ddqn"), arguments, **keywords)
    assert not Path("runs").exists()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_weights_only_checkpoint_restores_forward(device):
    trainer, module, _ = fit("ppo", accelerator=device, devices=1)
    trainer.save_checkpoint("weights.ckpt", weights_only=True)
    loaded = PPO.load_from_checkpoint("weights.ckpt", map_location=device)
    logits = loaded(torch.from_numpy(OBSERVATIONS)).cpu()
    torch.testing.assert_close(logits, module(OBSERVATIONS))
    agent = load_agent("weights.ckpt")
    inputs = agent.normalizer.normalize_observations(OBSERVATIONS)
    np.testing.assert_allclose(
        logits.detach(), agent.module.online.predict_outputs(inputs), 0, 1e-6
    )
    with pytest.raises(BadInputError, match="holds a PPO, not a DoubleDQN"):
        DoubleDQN.load_from_checkpoint("weights.ckpt")
    with pytest.raises(BadInputError, match="weights only"):
        fit("ppo", ckpt_path="weights.ckpt")


@pytest.mark.parametrize("name", ["format-1/ddqn", "format-3/vdqn", "format-3/image"])
def test_forward_matches_agent_values(name):
    path = ROOT / "tests/data" / name / "checkpoints/last.ckpt"
    agent = load_agent(path)
    space = agent.spaces.encode.space
    space.seed(0)
    observations = np.stack([space.sample() for _ in range(3)])
    module = type(agent.module).load_from_checkpoint(path)
    values = module(observations)
    expected = np.stack([agent.values(observation) for observation in observations])
    np.testing.assert_allclose(values.detach(), expected, 1e-4, 1e-5)
    assert torch.autograd.grad(values.sum(), module.online.flat)[0].any()
    with pytest.raises(BadInputError, match="expected a batch"):
        module(observations[0])


def test_user_trainer_migrates_released_checkpoint():
    run = Path(shutil.copytree(ROOT / "tests/data/format-3/ppo", "run"))
    module, datamodule = build_experiment(run / "config.yaml", steps=200)
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    with pytest.warns(UserWarning, match="callbacks used to create the checkpoint"):
        Trainer(accelerator="cpu", max_epochs=-1, **options).fit(
            module, datamodule, ckpt_path=run / "checkpoints/last.ckpt"
        )
    assert_same_weights(module, resume(run, steps=200))


def test_user_trainer_rejects_checkpoint_of_other_config():
    trainer, module, datamodule = fit("ddqn", max_steps=3)
    trainer.save_checkpoint("three.ckpt")
    with pytest.raises(BadInputError, match=r"^algo\.gamma is 0\.5"):
        fit("ddqn", {"algo.gamma": 0.5}, ckpt_path="three.ckpt")
    with pytest.raises(BadInputError, match="earlier fit"):
        Trainer(accelerator="cpu", max_steps=9, barebones=True).fit(module, datamodule)


def test_two_ranks_stop_early_from_interactive_session(monkeypatch):
    class StopOnSecondRank(Callback):  # local, like a class in a notebook
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = trainer.global_rank == 1 and "loss" in trainer.callback_metrics

    connector = sys.modules["pytorch_lightning.trainer.connectors.accelerator_connector"]
    monkeypatch.setattr(connector, "_IS_INTERACTIVE", True)
    run = train("ddqn", get_overrides("ddqn"), "trainer.devices=2", callbacks=[StopOnSecondRank()])
    assert read_summary(run)["env_steps"] == 50
