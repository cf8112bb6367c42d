extends: pc-thesis/cartpole-dqn
env:
  # The thesis does not state these values.
  atari: {native: false, noops: 30, fire: true, life_loss_terminal: true, clip_rewards: true}
net: {hidden: [512]}
optim: {name: adam, lr: 0.00001}
algo: {gamma: 0.99, batch_size: 32}
eval: {every: 100_000, episodes: 1}
log: {every: 10_000}
