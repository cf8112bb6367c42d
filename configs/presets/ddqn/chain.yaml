description: The epsilon-greedy baseline for dvdqn/chain, on the same network
episodes: 2000
env:
  id: inferl/Chain-v0
  kwargs: {size: 100}
net: {hidden: [32], init: wide}
optim: {decay_steps: 200_000, final_share: 0.02}
algo:
  name: ddqn
  batch_size: 32
  train_every: 4
  epsilon: {start: 1.0, end: 0.01, decay: 10_000}
