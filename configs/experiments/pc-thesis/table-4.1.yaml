description: The hand-crafted buffer on FrozenLake, with the clamp loss
seeds: 10
measures: [solved_at, solved, mean_wrong_states, mean_value_loss]
curves: [wrong_states, optimal_value_loss]
notes:
  - The thesis does not state its budget, on which the mean losses depend.
arms:
  - name: Backprop
    task: FrozenLake 4x4
    run: pc-thesis/frozenlake-table rule.name=bp
    seconds: 3
    published: {solved_at: 820, mean_wrong_states: 0.4, mean_value_loss: 0.011}
  - name: PC (gradient solver)
    task: FrozenLake 4x4
    run: pc-thesis/frozenlake-table
    seconds: 9
    published: {solved_at: 300, mean_wrong_states: 0.03, mean_value_loss: 0.008}
  - name: Backprop
    task: FrozenLake 8x8
    run: pc-thesis/frozenlake8-table rule.name=bp
    seconds: 8
    published: {solved_at: 3100, mean_wrong_states: 7.2, mean_value_loss: 0.026}
  - name: PC (gradient solver)
    task: FrozenLake 8x8
    run: pc-thesis/frozenlake8-table
    seconds: 110
    published: {solved_at: 2300, mean_wrong_states: 0.6, mean_value_loss: 0.019}
