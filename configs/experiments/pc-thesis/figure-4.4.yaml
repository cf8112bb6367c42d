description: Q-learning on FrozenLake, with exploration
seeds: 10
measures: [mean_value_loss, mean_wrong_states, mean_return]
curves: [wrong_states, optimal_value_loss]
notes:
  - The thesis does not state its budget, on which the mean losses depend.
  - Backprop diverges at the thesis's rate. The tuned arm gets the best of the rates that the thesis tried.
arms:
  - name: Backprop
    run: pc-thesis/frozenlake-dqn rule.name=bp
    seconds: 3
  - name: Backprop, tuned
    run: pc-thesis/frozenlake-dqn rule.name=bp
    grid: {optim.lr: [0.005, 0.01, 0.02, 0.03, 0.04, 0.05]}
    seconds: 4
  - name: PC (gradient solver)
    run: pc-thesis/frozenlake-dqn
    seconds: 14
