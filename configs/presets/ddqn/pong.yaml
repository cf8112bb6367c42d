description: Double DQN for Pong from pixels
extends: ../_atari-dqn.yaml
env: {id: PongNoFrameskip-v4}
algo:
  epsilon: {start: 1.0, decay: 100_000, end: 0.01}
