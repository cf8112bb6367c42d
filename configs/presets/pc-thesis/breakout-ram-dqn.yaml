description: The thesis's double DQN on Breakout from RAM (section 4.3.2)
extends: pc-thesis/breakout-dqn
env: {id: Breakout-ramNoFrameskip-v4}
net: {hidden: [128, 128]}
optim: {lr: 0.00005}
