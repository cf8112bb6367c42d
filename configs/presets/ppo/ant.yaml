description: PPO, tuned for Ant-v5
extends: _mujoco.yaml
env: {id: Ant-v5}
algo: {gamma: 0.98, gae_lambda: 0.9, initial_std: 0.25}
