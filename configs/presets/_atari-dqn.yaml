steps: 1_000_000
net: {hidden: [512]}
optim: {lr: 0.0001}
algo:
  name: ddqn
  n_step: 3
  batch_size: 32
  buffer_size: 100_000
  learning_starts: 10_000
  train_every: 4
  overlap: true
  target_every: 2000
eval: {every: 100_000, episodes: 1}
log: {every: 10_000}
