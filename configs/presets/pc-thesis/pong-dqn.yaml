description: The thesis's double DQN on Pong from pixels (section 4.3.1)
extends: _atari.yaml
steps: 1_000_000
env: {id: PongNoFrameskip-v4}
algo:
  buffer_size: 100_000
  learning_starts: 32
  target_every: 1000
  epsilon: {end: 0.01, decay: 15_000}
