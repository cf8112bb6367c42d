description: PPO for Pong from pixels, with the hyperparameters of Schulman et al. (2017)
steps: 5_000_000
env: {id: PongNoFrameskip-v4, num_envs: 8}
net: {hidden: [512]}
optim: {lr: 0.00025, decay_steps: 5_000_000, final_share: 0.0, clip_norm: 0.5, eps: 0.00001}
algo:
  name: ppo
  rollout_steps: 1024
  batch_size: 256
  epochs: 3
  clip: 0.1
  entropy_bonus: 0.01
  normalise_rewards: false
eval: {every: 250_000, episodes: 1}
log: {every: 10_240}
