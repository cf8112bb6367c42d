description: A Bayesian search around ddqn/cartpole
project: inferl
command: [inferl, train, ddqn/cartpole, "${args}"]
metric: {name: mean_return, goal: maximize}
method: bayes
run_cap: 50
parameters:
  optim.lr: {distribution: log_uniform_values, min: 0.0001, max: 0.01}
  algo.n_step: {min: 1, max: 10}
  algo.target_every: {distribution: q_log_uniform_values, min: 50, max: 2000, q: 50}
  net.hidden: {values: [[64, 64], [128, 128]]}
