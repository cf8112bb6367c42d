description: Double DQN for MinAtar games, such as env.id=MinAtar/Asterix-v1
steps: 500_000
env: {id: MinAtar/Breakout-v1}
net: {hidden: [128]}
optim: {lr: 0.0005, decay_steps: 500_000, final_share: 0.2}
algo:
  name: ddqn
  n_step: 3
  batch_size: 32
  learning_starts: 5000
  train_every: 4
  target_every: 1000
  epsilon: {start: 1.0, decay: 100_000, end: 0.05}
eval: {every: 100_000}
log: {every: 10_000}
