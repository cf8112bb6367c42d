description: Each agent's throughput, relative to DQN's
seeds: 3
shared: steps=10_000 eval.every=None
measures: [steps_per_second]
notes:
  - The published ratios are means over all tasks. Use workers=1 for clean timings.
arms:
  - name: DQN
    task: CartPole-v0
    run: vdqn-paper/cartpole-v0-dqn
    seconds: 4
    published: {relative_speed: 1.0}
  - name: DDQN
    task: CartPole-v0
    run: vdqn-paper/cartpole-v0-ddqn
    seconds: 5
    published: {relative_speed: 0.859}
  - name: VDQN
    task: CartPole-v0
    run: vdqn-paper/cartpole-v0-vdqn
    seconds: 6
    published: {relative_speed: 0.133}
  - name: DVDQN
    task: CartPole-v0
    run: vdqn-paper/cartpole-v0-dvdqn
    seconds: 6
    published: {relative_speed: 0.11}
  - name: DQN
    task: CartPole-v1
    run: vdqn-paper/cartpole-v1-dqn
    seconds: 4
    published: {relative_speed: 1.0}
  - name: DDQN
    task: CartPole-v1
    run: vdqn-paper/cartpole-v1-ddqn
    seconds: 4
    published: {relative_speed: 0.859}
  - name: VDQN
    task: CartPole-v1
    run: vdqn-paper/cartpole-v1-vdqn
    seconds: 6
    published: {relative_speed: 0.133}
  - name: DVDQN
    task: CartPole-v1
    run: vdqn-paper/cartpole-v1-dvdqn
    seconds: 6
    published: {relative_speed: 0.11}
  - name: DQN
    task: Acrobot-v1
    run: vdqn-paper/acrobot-dqn
    seconds: 5
    published: {relative_speed: 1.0}
  - name: DDQN
    task: Acrobot-v1
    run: vdqn-paper/acrobot-ddqn
    seconds: 5
    published: {relative_speed: 0.859}
  - name: VDQN
    task: Acrobot-v1
    run: vdqn-paper/acrobot-vdqn
    seconds: 7
    published: {relative_speed: 0.133}
  - name: DVDQN
    task: Acrobot-v1
    run: vdqn-paper/acrobot-dvdqn
    seconds: 7
    published: {relative_speed: 0.11}
  - name: DQN
    task: MountainCar-v0
    run: vdqn-paper/mountaincar-dqn
    seconds: 4
    published: {relative_speed: 1.0}
  - name: DDQN
    task: MountainCar-v0
    run: vdqn-paper/mountaincar-ddqn
    seconds: 4
    published: {relative_speed: 0.859}
  - name: VDQN
    task: MountainCar-v0
    run: vdqn-paper/mountaincar-vdqn
    seconds: 6
    published: {relative_speed: 0.133}
  - name: DVDQN
    task: MountainCar-v0
    run: vdqn-paper/mountaincar-dvdqn
    seconds: 7
    published: {relative_speed: 0.11}
