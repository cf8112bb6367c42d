description: Double DQN that solves Pong from pixels on one CPU core
extends: ddqn/pong
steps: 300_000
env: {atari: {background: false}}
net:
  conv: [[16, 8, 4], [32, 4, 2]] # as in Mnih et al. (2013)
  hidden: [256]
  init: lecun # with zero biases, the black background gives zero initial activations
optim: {lr: 0.00025}
algo: {n_step: 5}
