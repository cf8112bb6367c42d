description: Double DQN, tuned for FrozenLake-v1 without slipping
steps: 10_000
env:
  id: FrozenLake-v1
  kwargs: {is_slippery: false}
net: {hidden: [64, 64]}
eval: {every: 2000}
algo:
  name: ddqn
  gamma: 0.9
  target_every: 50
  epsilon: {start: 1.0, decay: 6000, end: 0.05}
