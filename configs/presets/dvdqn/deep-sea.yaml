description: An ensemble with randomised priors on Deep Sea of size 20 (env.kwargs.size)
extends: ddqn/deep-sea
optim: {lr: 0.003}
algo:
  name: dvdqn
  epsilon: {start: 0, end: 0}
  members: 10
  random_prior: 10
  initial_scale: 0.001
