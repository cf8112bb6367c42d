"""TorchRL replay buffers, storages and samplers for replay and rollouts."""
