description: Double variational DQN, tuned for Acrobot-v1
extends: ddqn/acrobot
algo:
  name: dvdqn
  epsilon: {start: 0, end: 0}
  initial_scale: 0.05
  draw: step
