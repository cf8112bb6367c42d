description: The thesis's double DQN on Breakout from pixels (section 4.3.2)
extends: _atari.yaml
steps: 5_000_000
env: {id: BreakoutNoFrameskip-v4}
algo:
  buffer_size: 1_000_000
  learning_starts: 50_000
  train_every: 4
  target_every: 10_000
  epsilon: {end: 0.1, decay: 1_000_000}
