description: Double DQN for Breakout from pixels
extends: ../_atari-dqn.yaml
steps: 5_000_000
env: {id: BreakoutNoFrameskip-v4}
algo:
  buffer_size: 1_000_000
  learning_starts: 50_000
  target_every: 8000
  epsilon: {start: 1.0, decay: 500_000, end: 0.01}
eval: {every: 250_000, episodes: 3}
