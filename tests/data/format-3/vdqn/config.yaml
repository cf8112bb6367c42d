seed: 0
threads: 1
steps: 130
episodes: null
updates: null
env:
  id: CartPole-v1
  kwargs: {}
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
  name: vdqn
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
  target_every: 25
  tau: 1.0
  epsilon:
    schedule: linear
    start: 0.0
    end: 0.0
    decay: 10000
    unit: steps
  sigma: 0.001
  kl_weight: 1.0
  prior: gaussian
  prior_scale: 0.1
  initial_scale: 0.017
  draw: episode
  target_draw: mean
  members: 2
  bootstrap: 1.0
  random_prior: 1.0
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
