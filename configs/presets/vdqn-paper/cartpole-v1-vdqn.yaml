description: The VDQN paper's VDQN on CartPole-v1
extends: [_cartpole-v1.yaml, _vdqn.yaml]
algo: {name: vdqn}
optim: {lr: 0.01}
