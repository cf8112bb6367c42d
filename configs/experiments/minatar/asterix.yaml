description: PC against backprop and its controls on MinAtar's Asterix, each with a tuned learning rate
seeds: 5
measures: [final_return, share_of_peak, mean_return]
notes:
  - Dormant units can explain a lead over plain backprop. The leaky and normalised arms control for that.
shared: env.id=MinAtar/Asterix-v1 eval.every=None diagnostics.every=50000
arms:
  - name: Backprop
    run: ddqn/minatar rule.name=bp
    grid: {optim.lr: [0.00005, 0.00015, 0.0005, 0.001, 0.002]}
    seconds: 260
  - name: Backprop, leaky units
    run: ddqn/minatar rule.name=bp net.activation=leaky_relu net.negative_slope=0.5
    grid: {optim.lr: [0.00005, 0.00015, 0.0005, 0.001, 0.002]}
    seconds: 240
  - name: Backprop, LayerNorm
    run: ddqn/minatar rule.name=bp net.layer_norm=true
    grid: {optim.lr: [0.00005, 0.00015, 0.0005, 0.001, 0.002]}
    seconds: 275
  - name: PC
    run: ddqn/minatar
    grid: {optim.lr: [0.00005, 0.00015, 0.0005, 0.001, 0.002]}
    seconds: 330
  - name: PC, settled gates
    run: ddqn/minatar rule.gates=settled
    grid: {optim.lr: [0.00005, 0.00015, 0.0005, 0.001, 0.002]}
    seconds: 400
  - name: PC, clamp loss
    run: ddqn/minatar algo.loss=clamp
    grid: {optim.lr: [0.00005, 0.00015, 0.0005, 0.001, 0.002]}
    seconds: 405
