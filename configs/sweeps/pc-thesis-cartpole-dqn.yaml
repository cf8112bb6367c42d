description: The thesis's SGD learning rates for DQN on CartPole (section 4.2.2)
project: inferl
command: [inferl, train, pc-thesis/cartpole-dqn, "${args}"]
metric: {name: mean_return, goal: maximize}
method: grid
parameters:
  rule.name: {values: [pc, bp]}
  optim.lr: {values: [0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05]}
  seed: {values: [100, 101, 102]}
