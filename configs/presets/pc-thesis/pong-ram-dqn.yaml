description: The thesis's double DQN on Pong from RAM (section 4.3.1)
extends: pc-thesis/pong-dqn
env: {id: Pong-ramNoFrameskip-v4}
net: {hidden: [128, 128]}
optim: {lr: 0.0001}
