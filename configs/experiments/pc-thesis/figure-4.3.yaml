description: The cross-entropy method on FrozenLake
seeds: 10
measures: [mean_return, final_return, mean_cross_entropy]
curves: [optimal_cross_entropy]
notes:
  - The thesis does not state its budget, on which the mean losses depend.
arms:
  - name: Backprop
    run: pc-thesis/frozenlake-cem rule.name=bp
    seconds: 7
  - name: PC (gradient solver)
    run: pc-thesis/frozenlake-cem
    seconds: 15
