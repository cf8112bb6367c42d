description: The four agents on two Atari games, from RAM
seeds: 5
notes:
  - The paper gives curves and no figures. Each arm gets the best of its four settings, on other seeds.
arms:
  - name: DQN
    task: SpaceInvaders-v0
    run: vdqn-paper/spaceinvaders-dqn
    grid: {optim.lr: [0.01, 0.001], algo.gamma: [0.9, 0.99]}
    seconds: 51
    steps: 70000
  - name: DDQN
    task: SpaceInvaders-v0
    run: vdqn-paper/spaceinvaders-ddqn
    grid: {optim.lr: [0.01, 0.001], algo.gamma: [0.9, 0.99]}
    seconds: 56
    steps: 70000
  - name: VDQN
    task: SpaceInvaders-v0
    run: vdqn-paper/spaceinvaders-vdqn
    grid: {optim.lr: [0.01, 0.001], algo.gamma: [0.9, 0.99]}
    seconds: 80
    steps: 70000
  - name: DVDQN
    task: SpaceInvaders-v0
    run: vdqn-paper/spaceinvaders-dvdqn
    grid: {optim.lr: [0.01, 0.001], algo.gamma: [0.9, 0.99]}
    seconds: 95
    steps: 70000
  - name: DQN
    task: Pong-v0
    run: vdqn-paper/pong-dqn
    grid: {optim.lr: [0.01, 0.001], algo.gamma: [0.9, 0.99]}
    seconds: 86
    steps: 120000
  - name: DDQN
    task: Pong-v0
    run: vdqn-paper/pong-ddqn
    grid: {optim.lr: [0.01, 0.001], algo.gamma: [0.9, 0.99]}
    seconds: 94
    steps: 120000
  - name: VDQN
    task: Pong-v0
    run: vdqn-paper/pong-vdqn
    grid: {optim.lr: [0.01, 0.001], algo.gamma: [0.9, 0.99]}
    seconds: 136
    steps: 120000
  - name: DVDQN
    task: Pong-v0
    run: vdqn-paper/pong-dvdqn
    grid: {optim.lr: [0.01, 0.001], algo.gamma: [0.9, 0.99]}
    seconds: 162
    steps: 120000
