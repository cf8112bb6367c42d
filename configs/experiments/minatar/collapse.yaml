description: The cause of the collapse of the thesis's PC on Breakout, and its mitigations
seeds: 2
measures: [final_return, share_of_peak, mean_return]
curves: [loss, energy]
notes:
  - Inference has the thesis's 32 steps at a rate of 0.05. To save time, the network is small and Adam's rate is 100 times the thesis's.
shared: >-
  steps=200000 net.conv=[[8,3,1]] net.hidden=[64] optim.lr=0.001 optim.decay_steps=None algo.n_step=1
  algo.learning_starts=1000 algo.epsilon.decay=30000 eval.every=None diagnostics.every=10000
arms:
  - name: Backprop
    run: ddqn/minatar rule.name=bp
    seconds: 50
  - name: Fixed rate, settled
    run: ddqn/minatar rule.solver=gradient rule.rate_control=fixed rule.presynaptic=settled
    seconds: 190
  - name: Halving, settled
    run: ddqn/minatar rule.solver=gradient rule.rate_control=halve rule.presynaptic=settled
    seconds: 190
  - name: Backtracking, settled
    run: ddqn/minatar rule.solver=gradient rule.presynaptic=settled
    seconds: 190
  - name: Equilibrium, settled
    run: ddqn/minatar rule.solver=equilibrium rule.presynaptic=settled
    seconds: 65
  - name: Fixed rate, feedforward
    run: ddqn/minatar rule.solver=gradient rule.rate_control=fixed
    seconds: 190
  - name: Backtracking, feedforward
    run: ddqn/minatar rule.solver=gradient
    seconds: 190
  - name: Equilibrium, feedforward
    run: ddqn/minatar rule.solver=equilibrium
    seconds: 60
  - name: Linearised, feedforward
    run: ddqn/minatar rule.solver=linearised
    seconds: 50
