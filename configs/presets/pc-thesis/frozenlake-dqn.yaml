description: The thesis's double DQN on FrozenLake 4x4, without slipping (section 4.1.2)
extends: pc-thesis/cartpole-dqn
steps: 3000 # the thesis does not state its budget
env:
  id: FrozenLake-v1
  kwargs: {is_slippery: false}
algo:
  gamma: 0.7
  batch_size: 128
  buffer_size: 1000
  learning_starts: 128
  target_every: 10
  loss: clamp
by_rule:
  pc: {optim: {lr: 0.03}}
  bp: {optim: {lr: 0.03}}
diagnostics: {optimum: true}
log: {every: 10}
