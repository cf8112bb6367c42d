seed: 0
threads: 1
steps: 130
episodes: null
updates: null
env:
  id: FrozenLake-v1
  kwargs:
    is_slippery: false
  max_episode_steps: null
  num_envs: 1
  rescale: false
  subprocesses: false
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
  name: bp
  solver: gradient
  presynaptic: settled
  sweeps: 32
  tolerance: 0.02
  steps: 128
  rate: 0.1
  rate_control: halve
  start: feedforward
  early_stop: 0.0
optim:
  name: sgd
  lr: 0.06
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
  gamma: 0.7
  n_step: 1
  batch_size: 8
  buffer_size: 1000
  buffer_folder: null
  overlap: false
  learning_starts: 128
  train_every: 1
  gradient_steps: 1
  data: table
  loss: clamp
  huber_delta: 1.0
  reduction: sum
  target_every: 10
  tau: 1.0
  epsilon:
    schedule: exponential
    start: 1.0
    end: 0.01
    decay: 500
    unit: steps
checkpoint:
  every: null
eval:
  every: 60
  episodes: 1
  step_cap: 10000
log:
  every: 50
  progress: false
diagnostics:
  every: 70
  settling: false
  optimum: true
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
