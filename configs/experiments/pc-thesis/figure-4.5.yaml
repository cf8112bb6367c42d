description: The hand-crafted buffer on FrozenLake, without the clamp loss
seeds: 3
shared: algo.loss=squared
measures: [solved_at, solved, mean_wrong_states, mean_value_loss]
curves: [wrong_states, optimal_value_loss]
notes:
  - The thesis does not state its budget, on which the mean losses depend.
arms:
  - name: Backprop
    run: pc-thesis/frozenlake-table rule.name=bp
    seconds: 3
    published: {solved_at: 835, mean_wrong_states: 0.37, mean_value_loss: 0.036}
  - name: PC (gradient solver)
    run: pc-thesis/frozenlake-table
    seconds: 10
    published: {solved_at: 399, mean_wrong_states: 0.1, mean_value_loss: 0.027}
