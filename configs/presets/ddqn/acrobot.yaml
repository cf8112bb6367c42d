description: Double DQN, tuned for Acrobot-v1
steps: 100_000
env: {id: Acrobot-v1}
optim: {decay_steps: 100_000, final_share: 0.02}
algo:
  name: ddqn
  train_every: 4
  target_every: 250
  epsilon: {start: 1.0, decay: 12_000, end: 0.05}
