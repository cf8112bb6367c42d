description: Q-learning on Pong, from pixels and from RAM
seeds: 1
notes:
  - The thesis does not say how it prepared the games. We use no-op starts, fire on reset, life-loss terminals and clipped rewards.
arms:
  - name: Backprop, double
    task: Pixels
    run: pc-thesis/pong-dqn rule.name=bp
    seconds: 25000
    published: {mean_return: 7.88}
  - name: PC (gradient solver), double, clamp
    task: Pixels
    run: pc-thesis/pong-dqn-clamp
    seconds: 450000
    published: {mean_return: -6.71}
  - name: PC (gradient solver), double
    task: Pixels
    run: pc-thesis/pong-dqn
    seconds: 450000
    published: {mean_return: -3.14}
  - name: Backprop, single
    task: Pixels
    run: pc-thesis/pong-dqn-single rule.name=bp
    seconds: 25000
    published: {mean_return: 1.31}
  - name: PC (gradient solver), single
    task: Pixels
    run: pc-thesis/pong-dqn-single
    seconds: 450000
    published: {mean_return: -19.64}
  - name: Backprop, double
    task: RAM
    run: pc-thesis/pong-ram-dqn rule.name=bp
    seconds: 500
    published: {mean_return: -17.0}
  - name: PC (gradient solver), double, clamp
    task: RAM
    run: pc-thesis/pong-ram-dqn-clamp
    seconds: 1400
    published: {mean_return: -19.17}
  - name: PC (gradient solver), double
    task: RAM
    run: pc-thesis/pong-ram-dqn
    seconds: 1400
    published: {mean_return: -19.11}
  - name: Backprop, single
    task: RAM
    run: pc-thesis/pong-ram-dqn-single rule.name=bp
    seconds: 500
    published: {mean_return: -17.0}
  - name: PC (gradient solver), single
    task: RAM
    run: pc-thesis/pong-ram-dqn-single
    seconds: 1400
    published: {mean_return: -18.33}
