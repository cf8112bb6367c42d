import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from support.helpers import ROOT, SMALL_POLICY_OVERRIDES, SMALL_RUN_OVERRIDES

import inferl
from inferl import export, load_agent, train
from inferl.app.deployment.export_validation import ExportError, validate_model
from inferl.app.deployment.torch_policy import TorchPolicy
from inferl.modules.dqn import DQN

STANDALONE_SCRIPT = """
import json, sys, warnings

for name in ("inferl", "gymnasium", "pytorch_lightning"):
    sys.modules[name] = None  # makes the import fail
import torch

warnings.simplefilter("error", FutureWarning)
files = {"metadata.json": ""}
with open("policy.pt", "rb") as file:
    policy = torch.export.load(file, extra_files=files).module()
outputs = policy(torch.tensor(json.loads(sys.argv[1])))
outputs = {name: tensor.tolist() for name, tensor in outputs.items()}
print(json.dumps([outputs, json.loads(files["metadata.json"])]))
"""


class Square(torch.nn.Module):
    def forward(self, inputs):
        return inputs.square()


def build_network(shape, output_count):
    return torch.nn.Sequential(
        torch.nn.Linear(shape[0], 4), Square(), torch.nn.Linear(4, output_count)
    )


class ShiftedDQN(DQN):
    def predict_values(self, observations):
        return super().predict_values(observations) + 1


def train_small_run(preset, *overrides):
    defaults = SMALL_POLICY_OVERRIDES.get(preset, SMALL_RUN_OVERRIDES)
    return train(
        preset, defaults, "net.backend=torch", "diagnostics.every=None", overrides, steps=50
    )


def test_torch_export_runs_without_inferl():
    run = train_small_run("ppo", "algo.output_scale=1", f"net.layers={__name__}:build_network")
    agent = load_agent(run)
    observations = np.random.default_rng(0).normal(0, 0.1, (9, 4)).astype(np.float32)
    assert str(ROOT).encode() not in export(run, "policy.pt").read_bytes()
    command = [sys.executable, "-I", "-c", STANDALONE_SCRIPT, json.dumps(observations.tolist())]
    outputs, metadata = json.loads(subprocess.check_output(command))

    assert list(outputs) == json.loads(metadata["outputs"]) == ["action", "logits", "value"]
    assert outputs["action"] == agent.act(observations).tolist()
    np.testing.assert_allclose(outputs["logits"], agent.module(observations).detach(), atol=1e-4)
    np.testing.assert_allclose(outputs["value"], agent.values(observations), atol=1e-4)
    assert (metadata["env_id"], metadata["env_steps"]) == ("CartPole-v1", "50")
    assert metadata["inferl_version"] == inferl.__version__


def test_export_omits_values_that_subclass_redefines():
    run = train_small_run("dqn", f"algo.name={__name__}:ShiftedDQN")
    policy = torch.export.load(export(run, "policy.pt2")).module()
    assert list(policy(torch.zeros(1, 4))) == ["action"]


def test_validation_detects_wrong_output_at_either_batch_size():
    policy = TorchPolicy(load_agent(train_small_run("dqn")))

    def run_faulty_model(name, batch_size, batch):
        tensors = policy(*map(torch.tensor, batch.values()))
        outputs = dict(zip(policy.output_names, map(torch.Tensor.numpy, tensors), strict=True))
        if len(outputs[name]) == batch_size:
            outputs[name] += 2
        return outputs

    for name, batch_size in [("action", 1), ("q_values", 7)]:
        with pytest.raises(ExportError, match=name):
            validate_model(partial(run_faulty_model, name, batch_size), policy)
