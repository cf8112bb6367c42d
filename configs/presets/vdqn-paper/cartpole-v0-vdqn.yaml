description: The VDQN paper's VDQN on CartPole-v0
extends: [_cartpole-v0.yaml, _vdqn.yaml]
algo: {name: vdqn, gamma: 0.9}
