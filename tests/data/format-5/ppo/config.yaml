seed: 0
threads: 1
steps: 130
episodes: null
updates: null
init_from: null
callbacks: []
loggers: []
env:
  id: CartPole-v1
  kwargs: {}
  max_episode_steps: null
  num_envs: 2
  vectorize: true
  info_keys: []
  rescale: false
  detect_codes: true
  action_scaling: auto
  action_masks: true
  subprocesses: false
  isolate: true
  channels: auto
  wrappers: []
  frame_stack: 2
  atari:
    enabled: true
    native: true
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
  activation: tanh
  negative_slope: 0.01
  layer_norm: false
  mupc: false
  init: lecun
  layers: null
  backend: torch
  fuse: null
rule:
  name: pc
  solver: sequential
  presynaptic: feedforward
  gates: feedforward
  beta: 0.5
  sweeps: 2
  tolerance: 0.02
  precisions: 1.0
  gain_factor: 4.0
  gain_iterations: 4
  steps: 32
  rate: 0.05
  rate_control: backtrack
  start: feedforward
  early_stop: 0.0
  momentum: 0.5
  dual_rate: 1.0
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
  batch_size: 15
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
  resumable_best: false
eval:
  every: 100
  episodes: 1
  step_cap: null
log:
  every: 50
  progress: false
diagnostics:
  every: auto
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
