steps: 5_000_000
net: {hidden: [64, 64], activation: tanh}
rule: {solver: gradient, presynaptic: settled, steps: 32, rate: 0.05, rate_control: halve}
optim: {name: adam, lr: 0.00001}
algo:
  name: ppo
  gamma: 0.99
  gae_lambda: 0.95
  rollout_steps: 2049
  epochs: 10
  batch_size: 64
  clip: 0.2
  nudge: None
  squash_mean: true
  critic: {activation: relu, lr: 0.0001}
  # The thesis does not state these values.
  initial_std: 1.0
  output_scale: 1.0
  normalise_observations: false
  normalise_rewards: false
  normalise_advantages: true
eval: {every: 100_000, episodes: 3}
log: {every: 20_490}
