import shlex
import shutil
from unittest.mock import patch

import pytest
import torch
from pytorch_lightning import Trainer
from support.configs import assert_cli_rejects
from support.helpers import (
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_OVERRIDES,
    assert_same_run,
    read_checkpoint,
)
from torch.utils._pytree import tree_leaves

from inferl import BadInputError, build_experiment, evaluate, load_agent, resume, train
from inferl.app.cli import main

COMMON = {"net.backend": "torch", "diagnostics.every": None}
DQN = SMALL_RUN_OVERRIDES | COMMON


def corrupt_tensor(path, tensor):
    data = bytearray(path.read_bytes())
    data[data.index(tensor.numpy().tobytes()) + 1] ^= 1
    path.write_bytes(data)


def test_best_checkpoint_omits_replay_buffer(capsys):
    overrides = "algo.learning_starts=1e9", "algo.buffer_size=1000", "eval.every=1000"
    run = train("ddqn", DQN, overrides, steps=1000)
    best_path = run / "checkpoints/best.ckpt"
    last_path = run / "checkpoints/last.ckpt"
    assert best_path.stat().st_size < last_path.stat().st_size / 3
    assert evaluate(run, 2, checkpoint="best") == evaluate(run, 2)

    capsys.readouterr()
    message = "checkpoint.resumable_best=true"
    assert_cli_rejects(capsys, ["train", f"{run}/config.yaml", f"ckpt_path={best_path}"], message)
    trainer = Trainer(max_epochs=-1, logger=False, enable_checkpointing=False)
    with pytest.raises(BadInputError, match=message):
        trainer.fit(*build_experiment(run / "config.yaml"), ckpt_path=best_path)
    capsys.readouterr()
    shutil.copy(best_path, last_path)
    assert_cli_rejects(capsys, ["resume", str(run)], message)

    last_path.write_bytes(b"corrupt")
    with pytest.raises(BadInputError, match="from step 1,000") as error:
        resume(run)
    assert main([*shlex.split(str(error.value).splitlines()[-1])[1:], "steps=1"]) == 0


def test_best_checkpoint_without_replay_buffer_resumes():
    overrides = SMALL_POLICY_OVERRIDES["ppo"], COMMON, "eval.every=20"
    run = train("ppo", overrides, steps=50)
    assert_same_run(run, train(run / "config.yaml", ckpt_path=run / "checkpoints/best.ckpt"))


def test_agent_verifies_weights_and_resume_also_verifies_buffer():
    run = train("ddqn", DQN, steps=20)
    path = run / "checkpoints/last.ckpt"
    checkpoint = read_checkpoint(run)
    buffer = checkpoint["ReplayDataModule"]["ranks"][0]["buffer"]
    corrupt_tensor(path, max(filter(torch.is_tensor, tree_leaves(buffer)), key=torch.numel))
    load_agent(run)
    with pytest.raises(BadInputError, match="checksum"):
        resume(run)
    corrupt_tensor(path, checkpoint["state_dict"]["online.flat"])
    with pytest.raises(BadInputError, match="checksum"):
        load_agent(run)


def test_resume_loads_checkpoint_once():
    run = train("ddqn", DQN, steps=10)
    with patch("torch.load", wraps=torch.load) as load:
        resume(run, steps=20)
    assert load.call_count == 1
