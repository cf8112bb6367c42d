description: Double variational DQN, tuned for CartPole-v1
extends: ddqn/cartpole
steps: 80_000
optim: {decay_steps: 80_000}
algo:
  name: dvdqn
  target_every: 200
  epsilon: {start: 0, end: 0}
  initial_scale: 0.05
  target_draw: row
