from pathlib import Path

import pytest
from support.helpers import SMALL_RUN_ARGUMENTS, read_summary

from inferl import BadInputError
from inferl.app.cli import main
from inferl.app.config.schema import TrainerSettings
from inferl.app.training.cluster import is_writing_rank
from inferl.app.training.trainer import create_trainer

BATCH_SCRIPT = {"ENVIRONMENT": "BATCH", "SLURM_JOB_ID": 5, "SLURM_JOB_NAME": "job"}
BATCH_SCRIPT |= {"SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_NODEID": 0}
TWO_TASKS = {"SLURM_NTASKS": 2, "SLURM_NTASKS_PER_NODE": 2}


@pytest.fixture
def set_slurm_variables(monkeypatch):
    def set_variables(variables):
        for name, value in (BATCH_SCRIPT | variables).items():
            monkeypatch.setenv(name, str(value))

    return set_variables


@pytest.mark.parametrize(
    ("variables", "is_external"),
    [
        ({"SLURM_NTASKS": 1}, False),
        ({"SLURM_NTASKS": 8}, False),
        (TWO_TASKS, False),
        ({**TWO_TASKS, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 1}, False),
        ({**TWO_TASKS, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}, True),
    ],
)
def test_two_devices_give_two_ranks_under_slurm(set_slurm_variables, variables, is_external):
    set_slurm_variables(variables)
    trainer = create_trainer(TrainerSettings(devices=2))
    assert trainer.strategy.cluster_environment.creates_processes_externally == is_external
    assert trainer.world_size == 2


def test_second_task_writes_only_if_it_is_single_rank(set_slurm_variables):
    set_slurm_variables({**TWO_TASKS, "SLURM_STEP_ID": 0, "SLURM_PROCID": 1})
    writes = [is_writing_rank(TrainerSettings(devices=devices)) for devices in (1, [3], "auto", 2)]
    assert writes == [True, True, True, False]


def test_several_nodes_require_srun(set_slurm_variables):
    set_slurm_variables(TWO_TASKS)
    with pytest.raises(BadInputError, match="srun"):
        create_trainer(TrainerSettings(num_nodes=2))


def test_one_device_ignores_task_count_and_hpc_checkpoint(set_slurm_variables, capsys):
    set_slurm_variables({"SLURM_NTASKS": 8, "SLURM_STEP_ID": 0, "SLURM_PROCID": 3})
    Path("hpc_ckpt_1.ckpt").write_text("another project's")
    assert (
        main(["train", "ddqn", *SMALL_RUN_ARGUMENTS, "net.backend=torch", "steps=20", "out=run"])
        == 0
    )
    assert capsys.readouterr().out == "run\n"
    assert read_summary("run")["env_steps"] == 20
