seed: 0
threads: 1
steps: 150
episodes: null
updates: null
env:
  id: CartPole-v1
  kwargs: {}
  max_episode_steps: null
  num_envs: 2
  rescale: false
net:
  hidden:
  - 8
  - 8
  activation: relu
  init: torch
  backend: auto
rule:
  name: pc
  solver: equilibrium
  presynaptic: feedforward
  sweeps: 32
  tolerance: 0.02
  steps: 32
  rate: 0.05
  rate_control: backtrack
  start: feedforward
  early_stop: 0.0
optim:
  name: adam
  lr: 0.001
  decay_steps: null
  final_share: 0.1
  clip_norm: null
  weight_decay: 0.0
  momentum: 0.0
  beta1: 0.9
  beta2: 0.999
  eps: 1.0e-08
algo:
  gamma: 0.99
  n_step: 3
  batch_size: 16
  buffer_size: 100
  learning_starts: 30
  train_every: 1
  gradient_steps: 1
  name: ddqn
  loss: squared
  huber_delta: 1.0
  reduction: sum
  target_every: 100
  tau: 1.0
  epsilon:
    schedule: linear
    start: 1.0
    end: 0.05
    decay: 10000
    unit: steps
checkpoint:
  every: null
eval:
  every: 100
  episodes: 1
  step_cap: 10000
log:
  every: 50
  progress: false
trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32
wandb:
  mode: disabled
  project: null
  entity: null
  name: null
  group: null
  tags: []
  notes: null
