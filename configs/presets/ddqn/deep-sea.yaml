description: The epsilon-greedy baseline for dvdqn/deep-sea, on one member's network
episodes: 10_000
env:
  id: inferl/DeepSea-v0
  kwargs: {size: 20}
net: {hidden: [20], init: wide}
optim: {lr: 0.001}
algo:
  name: ddqn
  batch_size: 64
  buffer_size: 20_000
  learning_starts: 100
  train_every: 10
  target_every: 40
  epsilon: {start: 1.0, end: 0.01, decay: 10_000}
