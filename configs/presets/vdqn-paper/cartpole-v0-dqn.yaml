description: The VDQN paper's DQN on CartPole-v0
extends: [_cartpole-v0.yaml, _dqn.yaml]
algo: {name: dqn}
