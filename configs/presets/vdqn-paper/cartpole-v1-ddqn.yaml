description: The VDQN paper's DDQN on CartPole-v1
extends: [_cartpole-v1.yaml, _dqn.yaml]
algo: {name: ddqn}
