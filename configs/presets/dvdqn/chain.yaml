description: Double variational DQN on a chain of 100 states (env.kwargs.size)
extends: ddqn/chain
algo:
  name: dvdqn
  epsilon: {start: 0, end: 0}
  target_draw: row
