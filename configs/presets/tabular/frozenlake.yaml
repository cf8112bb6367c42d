description: Tabular Q-learning on FrozenLake 4x4 without slipping, measured against the optimum
extends: tabular
steps: 20_000
env:
  id: FrozenLake-v1
  kwargs: {is_slippery: false}
optim: {lr: 0.5}
algo:
  gamma: 0.7
  epsilon: {start: 1.0, end: 0.3, decay: 20_000}
diagnostics: {optimum: true}
log: {every: 100}
