description: Backprop against local PC on three MinAtar games
seeds: 5
measures: [final_return, share_of_peak, mean_return]
shared: eval.every=None diagnostics.every=50000
arms:
  - name: Backprop
    task: Breakout
    run: ddqn/minatar env.id=MinAtar/Breakout-v1 rule.name=bp
    seconds: 290
  - name: PC (sequential solver)
    task: Breakout
    run: ddqn/minatar env.id=MinAtar/Breakout-v1
    seconds: 350
  - name: Backprop
    task: SpaceInvaders
    run: ddqn/minatar env.id=MinAtar/SpaceInvaders-v1 rule.name=bp
    seconds: 290
  - name: PC (sequential solver)
    task: SpaceInvaders
    run: ddqn/minatar env.id=MinAtar/SpaceInvaders-v1
    seconds: 350
  - name: Backprop
    task: Freeway
    run: ddqn/minatar env.id=MinAtar/Freeway-v1 rule.name=bp
    seconds: 290
  - name: PC (sequential solver)
    task: Freeway
    run: ddqn/minatar env.id=MinAtar/Freeway-v1
    seconds: 350
