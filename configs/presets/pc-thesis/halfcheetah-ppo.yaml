description: The thesis's PPO on HalfCheetahBulletEnv-v0, with each rule's best losses (section 4.4.1)
extends: _ppo.yaml
env: {id: HalfCheetahBulletEnv-v0}
by_rule:
  pc:
    algo: {reduction: sum, rho: 0.05, entropy_bonus: 0.001, critic: {loss: sse}}
  bp:
    algo: {reduction: mean, entropy_bonus: 0.0, critic: {loss: mse}}
