description: The cross-entropy method on CartPole
seeds: 25
arms:
  - name: Backprop, SGD
    task: CartPole-v0
    run: pc-thesis/cartpole-v0-cem rule.name=bp
    seconds: 26
    steps: 490000
    published: {mean_return: 155}
  - name: PC (gradient solver), SGD
    task: CartPole-v0
    run: pc-thesis/cartpole-v0-cem
    seconds: 73
    steps: 500000
    published: {mean_return: 159}
  - name: Backprop, Adam
    task: CartPole-v0
    run: pc-thesis/cartpole-v0-cem rule.name=bp optim.name=adam optim.lr=0.01
    seconds: 28
    steps: 540000
    published: {mean_return: 157}
  - name: PC (gradient solver), Adam
    task: CartPole-v0
    run: pc-thesis/cartpole-v0-cem optim.name=adam optim.lr=0.01
    seconds: 65
    steps: 490000
    published: {mean_return: 143}
  - name: Backprop, SGD
    task: CartPole-v1
    run: pc-thesis/cartpole-v1-cem rule.name=bp
    seconds: 54
    steps: 1000000
    published: {mean_return: 336}
  - name: PC (gradient solver), SGD
    task: CartPole-v1
    run: pc-thesis/cartpole-v1-cem
    seconds: 139
    steps: 1000000
    published: {mean_return: 335}
  - name: Backprop, Adam
    task: CartPole-v1
    run: pc-thesis/cartpole-v1-cem rule.name=bp optim.name=adam optim.lr=0.01
    seconds: 66
    steps: 1300000
    published: {mean_return: 387}
  - name: PC (gradient solver), Adam
    task: CartPole-v1
    run: pc-thesis/cartpole-v1-cem optim.name=adam optim.lr=0.01
    seconds: 155
    steps: 1000000
    published: {mean_return: 301}
