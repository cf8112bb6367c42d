seed: 0
threads: 1
steps: 130
episodes: null
updates: null
callbacks: []
loggers: []
env:
  id: CartPole-v1
  kwargs: {}
  max_episode_steps: null
  num_envs: 1
  rescale: false
  action_scaling: auto
  subprocesses: false
  isolate: true
  channels: auto
  atari:
    enabled: true
    frame_skip: 4
    size: 84
    background: true
    stack: 4
    noops: 30
    fire: true
    life_loss_terminal: true
    clip_rewards: true
    max_frames: 108000
    sticky: null
net:
  conv: null
  hidden:
  - 8
  - 8
  activation: relu
  init: torch
  layers: null
  backend: torch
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
  name: ddqn
  gamma: 0.99
  n_step: 3
  batch_size: 8
  buffer_size: 100
  buffer_folder: null
  overlap: false
  learning_starts: 30
  train_every: 1
  gradient_steps: 1
  data: replay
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
  every: 60
  episodes: 1
  step_cap: null
log:
  every: 50
  progress: false
diagnostics:
  every: 70
  settling: true
  optimum: false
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
