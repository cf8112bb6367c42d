description: The thesis's PPO on AntBulletEnv-v0, with each rule's best losses (section 4.4.1)
extends: _ppo.yaml
env: {id: AntBulletEnv-v0}
algo: {reduction: mean, entropy_bonus: 0.001, critic: {loss: mse}}
