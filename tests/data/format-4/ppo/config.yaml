seed: 0
threads: 1
steps: 130
episodes: null
updates: null
callbacks: []
loggers: []
env:
  id: Pendulum-v1
  kwargs: {}
  max_episode_steps: 30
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
  activation: tanh
  init: lecun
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
  lr: 0.0003
  decay_steps: null
  final_share: 0.1
  clip_norm: 0.5
  weight_decay: 0.0
  momentum: 0.0
  beta1: 0.9
  beta2: 0.999
  eps: 1.0e-08
algo:
  name: ppo
  gamma: 0.99
  epochs: 2
  normalise_observations: true
  rollout_steps: 48
  batch_size: 16
  batches_per_epoch: null
  gae_lambda: 0.95
  normalise_rewards: true
  normalise_advantages: true
  reduction: mean
  rho: 0.05
  nudge: 0.05
  entropy_bonus: 0.0
  output_scale: 0.1
  initial_std: 0.5
  squash_mean: false
  critic:
    hidden: null
    activation: null
    lr: null
    loss: mse
  clip: 0.2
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
