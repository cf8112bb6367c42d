description: Double variational DQN for Pong from pixels
extends: ../_atari-dqn.yaml
env: {id: PongNoFrameskip-v4}
algo: {name: dvdqn, initial_scale: 0.005, sigma: 0.0001, draw: step}
