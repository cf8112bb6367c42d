import shlex
import shutil
import sys
from collections import OrderedDict
from pathlib import Path
from types import ModuleType

import pytest
import torch
from support.helpers import (
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_OVERRIDES,
    read_summary,
)
from torch import nn

from inferl import BadInputError, evaluate, export, load_agent, resume, train
from inferl.app.cli import main


class Activation(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


def define_network(
    monkeypatch, widths=(8, 4), activation=nn.ReLU, function=torch.relu, name="first", outputs=None
):
    """Define `edited:build`. With `outputs`, only the network with that many is changed."""

    def build(shape, output_count):
        modules = {
            name: nn.Linear(shape[0], widths[0]),
            "activation": activation() if outputs in (None, output_count) else nn.ReLU(),
            "second": nn.Linear(*widths),
            "function": Activation(function),
            "third": nn.Linear(widths[1], output_count),
        }
        return nn.Sequential(OrderedDict(modules))

    module = ModuleType("edited")
    module.build = build
    monkeypatch.setitem(sys.modules, "edited", module)


def assert_rejected_everywhere(run, message):
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for command in (load_agent, evaluate, resume, lambda run: export(run, "policy.onnx")):
        with pytest.raises(BadInputError, match=message):
            command(run)
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_checkpoint_rejects_edited_network(monkeypatch):
    define_network(monkeypatch)
    run = train("ppo", SMALL_POLICY_OVERRIDES["ppo"], "net.layers=edited:build", steps=5)
    for edit, message in [
        ({"widths": (4, 8)}, r"first.weight with shape \(4, 4\) .* shape \(8, 4\)"),
        ({"name": "renamed"}, "renamed.weight .* first.weight"),
        ({"activation": nn.Tanh}, "online network: .* Tanh .* ReLU"),
        ({"activation": nn.Tanh, "outputs": 1}, "critic network: .* Tanh .* ReLU"),
        ({"function": torch.tanh}, "layer 3 computes other outputs"),
    ]:
        define_network(monkeypatch, **edit)
        assert_rejected_everywhere(run, f"^net.layers: edited:build .*{message}")

    define_network(
        monkeypatch, activation=lambda: nn.ReLU(inplace=True), function=nn.functional.relu
    )
    assert read_summary(resume(run, steps=10))["env_steps"] == 10


def test_checkpoint_rejects_edited_ensemble(monkeypatch):
    define_network(monkeypatch)
    run = train("dvdqn", SMALL_RUN_OVERRIDES, "net.layers=edited:build", "algo.members=2", steps=5)
    define_network(monkeypatch, activation=nn.Tanh)
    assert_rejected_everywhere(run, "^net.layers: .* Tanh .* ReLU")


def test_corrupt_checkpoint_message_offers_working_commands():
    run = train(
        "ddqn", SMALL_RUN_OVERRIDES, "checkpoint.resumable_best=true", steps=150, out="my run"
    )
    (run / "checkpoints/last.ckpt").write_bytes(b"damaged")
    assert_rejected_everywhere(run, "corrupt.*best.ckpt is intact, from step 100")
    with pytest.raises(BadInputError) as error:
        load_agent(run)
    evaluation, export_command, recovery = map(shlex.split, str(error.value).splitlines()[1:])
    assert main(evaluation[1:]) == 0
    assert export_command == ["inferl", "export", str(run), "policy.onnx", "checkpoint=best"]
    assert (recovery[0], recovery[3]) == ("cp", "&&")
    shutil.copy(*recovery[1:3])
    assert main(recovery[5:]) == 0
    assert read_summary(run)["env_steps"] == 150

    for name in ("last", "best"):
        (run / f"checkpoints/{name}.ckpt").write_bytes(b"damaged")
    with pytest.raises(BadInputError, match="corrupt") as error:
        load_agent(run)
    assert "best.ckpt" not in str(error.value)
