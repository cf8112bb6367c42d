description: PPO, tuned for Hopper-v5
extends: _mujoco.yaml
env: {id: Hopper-v5}
algo: {rollout_steps: 1024, initial_std: 0.8, critic: {lr: 0.001}}
