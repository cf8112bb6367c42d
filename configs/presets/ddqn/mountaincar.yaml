description: Double DQN, tuned for MountainCar-v0
steps: 150_000
env: {id: MountainCar-v0, rescale: true}
optim: {lr: 0.003, decay_steps: 150_000, final_share: 0.02}
algo:
  name: ddqn
  n_step: 3
  train_every: 4
  target_every: 1000
  epsilon: {start: 1.0, decay: 2000, end: 0.05}
