description: Double DQN on CartPole-v1
seeds: 10
notes:
  - The arms with default PC are ours, and are not in the thesis.
  - Adam's rate is 0.001, as in the thesis's text. Its table prints 0.01.
arms:
  - name: Backprop, SGD
    run: pc-thesis/cartpole-dqn rule.name=bp
    seconds: 5
    steps: 12000
    published: {mean_return: 111}
  - name: PC (gradient solver), SGD
    run: pc-thesis/cartpole-dqn
    seconds: 53
    steps: 26000
    published: {mean_return: 272}
  - name: Backprop, Adam
    run: pc-thesis/cartpole-dqn rule.name=bp optim.name=adam optim.lr=0.001
    seconds: 7
    steps: 17000
    published: {mean_return: 178}
  - name: PC (gradient solver), Adam
    run: pc-thesis/cartpole-dqn optim.name=adam optim.lr=0.001
    seconds: 31
    steps: 14000
    published: {mean_return: 145}
  - name: Default PC (sequential solver), Adam
    run: pc-thesis/cartpole-dqn optim.name=adam optim.lr=0.001 rule.solver=sequential rule.presynaptic=feedforward
    seconds: 11
    steps: 17000
