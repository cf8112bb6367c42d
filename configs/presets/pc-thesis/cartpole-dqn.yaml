description: The thesis's double DQN on CartPole-v1 (section 4.2.2)
episodes: 100
env: {id: CartPole-v1}
net: {hidden: [128, 128], activation: relu}
rule: {solver: gradient, presynaptic: settled, steps: 32, rate: 0.05, rate_control: halve}
optim: {name: sgd}
algo:
  name: ddqn
  gamma: 0.98
  batch_size: 64
  buffer_size: 5000
  learning_starts: 64
  target_every: 100
  loss: squared
  epsilon: {schedule: exponential, start: 1.0, end: 0.01, decay: 500}
by_rule:
  pc: {optim: {lr: 0.01}}
  bp: {optim: {lr: 0.0005}}
