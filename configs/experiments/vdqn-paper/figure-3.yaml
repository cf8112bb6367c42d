description: The four agents on classic control
seeds: 3
notes:
  - The paper gives curves and no figures. Each preset holds the best of its four settings, chosen on another seed.
arms:
  - name: DQN
    task: CartPole-v0
    run: vdqn-paper/cartpole-v0-dqn
    seconds: 8
    steps: 27000
  - name: DDQN
    task: CartPole-v0
    run: vdqn-paper/cartpole-v0-ddqn
    seconds: 12
    steps: 39000
  - name: VDQN
    task: CartPole-v0
    run: vdqn-paper/cartpole-v0-vdqn
    seconds: 10
    steps: 20000
  - name: DVDQN
    task: CartPole-v0
    run: vdqn-paper/cartpole-v0-dvdqn
    seconds: 11
    steps: 21000
  - name: DQN
    task: CartPole-v1
    run: vdqn-paper/cartpole-v1-dqn
    seconds: 29
    steps: 110000
  - name: DDQN
    task: CartPole-v1
    run: vdqn-paper/cartpole-v1-ddqn
    seconds: 28
    steps: 98000
  - name: VDQN
    task: CartPole-v1
    run: vdqn-paper/cartpole-v1-vdqn
    seconds: 75
    steps: 160000
  - name: DVDQN
    task: CartPole-v1
    run: vdqn-paper/cartpole-v1-dvdqn
    seconds: 68
    steps: 130000
  - name: DQN
    task: Acrobot-v1
    run: vdqn-paper/acrobot-dqn
    seconds: 18
    steps: 56000
  - name: DDQN
    task: Acrobot-v1
    run: vdqn-paper/acrobot-ddqn
    seconds: 20
    steps: 56000
  - name: VDQN
    task: Acrobot-v1
    run: vdqn-paper/acrobot-vdqn
    seconds: 26
    steps: 51000
  - name: DVDQN
    task: Acrobot-v1
    run: vdqn-paper/acrobot-dvdqn
    seconds: 29
    steps: 50000
  - name: DQN
    task: MountainCar-v0
    run: vdqn-paper/mountaincar-dqn
    seconds: 145
    steps: 570000
  - name: DDQN
    task: MountainCar-v0
    run: vdqn-paper/mountaincar-ddqn
    seconds: 58
    steps: 190000
  - name: VDQN
    task: MountainCar-v0
    run: vdqn-paper/mountaincar-vdqn
    seconds: 220
    steps: 430000
  - name: DVDQN
    task: MountainCar-v0
    run: vdqn-paper/mountaincar-dvdqn
    seconds: 212
    steps: 410000
