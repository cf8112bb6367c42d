description: PPO, tuned for HalfCheetah-v5
extends: _mujoco.yaml
env: {id: HalfCheetah-v5}
algo: {gamma: 0.98, gae_lambda: 0.92, initial_std: 0.3}
