description: Double DQN for Pong from RAM
extends: ddqn/pong
env: {id: Pong-ramNoFrameskip-v4, rescale: true}
net: {hidden: [256, 128]}
optim: {lr: 0.0005, decay_steps: 1_000_000}
algo: {n_step: 8}
