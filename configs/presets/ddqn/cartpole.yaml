description: Double DQN, tuned for CartPole-v1
steps: 110_000
env: {id: CartPole-v1}
optim: {lr: 0.002, decay_steps: 110_000, final_share: 0.02}
algo:
  name: ddqn
  gamma: 0.995
  n_step: 10
  train_every: 2
  target_every: 100
  epsilon: {start: 1.0, decay: 8000, end: 0.05}
