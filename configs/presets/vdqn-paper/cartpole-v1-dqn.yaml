description: The VDQN paper's DQN on CartPole-v1
extends: [_cartpole-v1.yaml, _dqn.yaml]
algo: {name: dqn}
