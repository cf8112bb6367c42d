import pytest
from support.image_networks import ACTION_COUNT, IMAGE_SPEC

from inferl.datamodules.interface import NetworkSpec
from inferl.errors import BadInputError
from inferl.modules.networks.factory import make_architecture
from inferl.modules.settings import NetSettings


def test_make_architecture_selects_convolutions_by_image_size():
    net = NetSettings(hidden=[512])
    atari = make_architecture(net, NetworkSpec(4 * 84 * 84, 6, image=(4, 84, 84)), 6)
    assert atari.sizes[-3:] == [3136, 512, 6]
    assert atari.parameter_count == 1_687_206
    minatar = make_architecture(net, NetworkSpec(400, 3, image=(4, 10, 10)), 3)
    assert minatar.sizes == [400, 1024, 512, 3]


def test_make_architecture_rejects_kernel_larger_than_image():
    with pytest.raises(BadInputError, match=r"kernel size 9 exceeds .* 9 by 8"):
        make_architecture(NetSettings(conv=[[4, 9, 1]]), IMAGE_SPEC, ACTION_COUNT)
