description: PPO, tuned for AntBulletEnv-v0
extends: _mujoco.yaml
env: {id: AntBulletEnv-v0}
algo: {gamma: 0.99, gae_lambda: 0.9, initial_std: 0.4}
