description: The VDQN paper's DVDQN on CartPole-v1
extends: [_cartpole-v1.yaml, _vdqn.yaml]
algo: {name: dvdqn}
optim: {lr: 0.01}
