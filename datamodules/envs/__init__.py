"""Construction, space encoding, process isolation and episode restoration for environments."""

import gymnasium as gym

gym.register("inferl/Chain-v0", "inferl.datamodules.envs.exploration:Chain")
gym.register("inferl/DeepSea-v0", "inferl.datamodules.envs.exploration:DeepSea")
