description: Half of the hand-crafted buffer in each batch
seeds: 10
shared: diagnostics.every=1
measures: [solved_at, solved, mean_wrong_states, mean_value_loss]
curves: [wrong_states, optimal_value_loss]
notes:
  - The thesis does not state its budget, on which the mean losses depend.
arms:
  - name: Backprop
    task: FrozenLake 4x4
    run: pc-thesis/frozenlake-table rule.name=bp algo.batch_size=32 optim.lr=0.1
    seconds: 4
    published: {solved_at: 320, mean_wrong_states: 0.36, mean_value_loss: 0.03}
  - name: PC (gradient solver)
    task: FrozenLake 4x4
    run: pc-thesis/frozenlake-table algo.batch_size=32 optim.lr=0.16
    seconds: 7
    published: {solved_at: 230, mean_wrong_states: 0.1, mean_value_loss: 0.021}
  - name: Backprop
    task: FrozenLake 8x8
    run: pc-thesis/frozenlake8-table rule.name=bp algo.batch_size=128 optim.lr=0.03
    seconds: 13
    published: {solved_at: 3700, mean_wrong_states: 6.3, mean_value_loss: 0.02}
  - name: PC (gradient solver)
    task: FrozenLake 8x8
    run: pc-thesis/frozenlake8-table algo.batch_size=128 optim.lr=0.05
    seconds: 67
    published: {solved_at: 1400, mean_wrong_states: 0.39, mean_value_loss: 0.013}
