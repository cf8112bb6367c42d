description: Q-learning on Breakout, from pixels and from RAM
seeds: 1
notes:
  - The thesis does not say how it prepared the games. We use no-op starts, fire on reset, life-loss terminals and clipped rewards.
  - Our returns are the points of whole games. The thesis's may be the clipped rewards of one life.
arms:
  - name: Backprop, double
    task: Pixels
    run: pc-thesis/breakout-dqn rule.name=bp
    seconds: 35000
    published: {mean_return: 3.18}
  - name: PC (gradient solver), double, clamp
    task: Pixels
    run: pc-thesis/breakout-dqn-clamp
    seconds: 570000
    published: {mean_return: 0.32}
  - name: PC (gradient solver), double
    task: Pixels
    run: pc-thesis/breakout-dqn
    seconds: 570000
    published: {mean_return: 0.39}
  - name: Backprop, single
    task: Pixels
    run: pc-thesis/breakout-dqn-single rule.name=bp
    seconds: 35000
    published: {mean_return: 3.33}
  - name: PC (gradient solver), single
    task: Pixels
    run: pc-thesis/breakout-dqn-single
    seconds: 570000
    published: {mean_return: 0.29}
  - name: Backprop, double
    task: RAM
    run: pc-thesis/breakout-ram-dqn rule.name=bp
    seconds: 2000
    published: {mean_return: 1.93}
  - name: PC (gradient solver), double, clamp
    task: RAM
    run: pc-thesis/breakout-ram-dqn-clamp
    seconds: 3200
    published: {mean_return: 0.82}
  - name: PC (gradient solver), double
    task: RAM
    run: pc-thesis/breakout-ram-dqn
    seconds: 3200
    published: {mean_return: 1.04}
  - name: Backprop, single
    task: RAM
    run: pc-thesis/breakout-ram-dqn-single rule.name=bp
    seconds: 2000
    published: {mean_return: 2.01}
  - name: PC (gradient solver), single
    task: RAM
    run: pc-thesis/breakout-ram-dqn-single
    seconds: 3200
    published: {mean_return: 0.9}
