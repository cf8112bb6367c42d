import pytest

from inferl.datamodules.interface import NetworkSpec
from inferl.modules.dqn import DQN
from inferl.modules.rules.registry import make_rule_settings
from inferl.modules.settings import NetSettings, OptimSettings, QSettings


def test_make_learners_requires_backend_setup():
    module = DQN(
        QSettings(), NetSettings(), make_rule_settings(), OptimSettings(), NetworkSpec(1, 2), seed=0
    )
    with pytest.raises(RuntimeError, match="Call setup_backend before make_learners"):
        module.make_learners(module.configure_optimizers(), distributed=False)
