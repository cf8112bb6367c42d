description: FrozenLake as a supervised task
seeds: 10
measures: [solved_at, solved, mean_wrong_states, mean_value_loss]
curves: [wrong_states, optimal_value_loss]
notes:
  - The thesis does not state its budget, on which the mean losses depend.
  - It gives one best rate for each rule, at which both diverge on the large map. There, each gets the best of the lower rates that the thesis tried.
arms:
  - name: Backprop
    task: FrozenLake 4x4
    run: pc-thesis/frozenlake-supervised rule.name=bp
    seconds: 3
  - name: PC (gradient solver)
    task: FrozenLake 4x4
    run: pc-thesis/frozenlake-supervised
    seconds: 5
  - name: Backprop
    task: FrozenLake 8x8
    run: pc-thesis/frozenlake-supervised rule.name=bp env.kwargs.map_name=8x8 algo.batch_size=64
    grid: {optim.lr: [0.01, 0.02, 0.03, 0.04, 0.05]}
    seconds: 3
  - name: PC (gradient solver)
    task: FrozenLake 8x8
    run: pc-thesis/frozenlake-supervised env.kwargs.map_name=8x8 algo.batch_size=64
    grid: {optim.lr: [0.01, 0.02, 0.03, 0.04, 0.05]}
    seconds: 12
