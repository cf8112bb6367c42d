description: PPO, tuned for HalfCheetahBulletEnv-v0
extends: _mujoco.yaml
env: {id: HalfCheetahBulletEnv-v0}
algo: {gamma: 0.98, gae_lambda: 0.92, initial_std: 0.4}
