description: FrozenLake solved by value iteration, compared with tabular Q-learning
seeds: 5
measures: [solved_at, solved, mean_wrong_states, mean_value_loss]
curves: [wrong_states, optimal_value_loss]
arms:
  - name: Tabular Q-learning
    run: tabular/frozenlake
    seconds: 5
