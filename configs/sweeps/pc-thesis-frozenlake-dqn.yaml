description: The thesis's SGD learning rates for DQN on FrozenLake (section 4.1.2)
project: inferl
command: [inferl, train, pc-thesis/frozenlake-dqn, "${args}"]
metric: {name: mean_return, goal: maximize}
method: grid
parameters:
  rule.name: {values: [pc, bp]}
  optim.lr: {values: [0.005, 0.01, 0.02, 0.03, 0.04, 0.05]}
  seed: {values: [100, 101, 102]}
