description: The thesis's cross-entropy method on CartPole-v0 (section 4.2.1)
extends: _cem.yaml
updates: 200
env: {id: CartPole-v0}
algo: {gamma: 1.0, batch_size: 16, elite_share: 0.3}
log: {every: 10_000}
by_rule:
  pc: {optim: {lr: 1.2}}
  bp: {optim: {lr: 1.0}}
