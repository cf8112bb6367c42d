description: The VDQN paper's learning rates and discounts. Name another vdqn-paper preset for other tasks
project: inferl
command: [inferl, train, vdqn-paper/cartpole-v0-dvdqn, "${args}"]
metric: {name: mean_return, goal: maximize}
method: grid
parameters:
  optim.lr: {values: [0.01, 0.001]}
  algo.gamma: {values: [0.9, 0.99]}
  seed: {values: [100, 101, 102]}
