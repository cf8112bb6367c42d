description: The VDQN paper's DVDQN on CartPole-v0
extends: [_cartpole-v0.yaml, _vdqn.yaml]
algo: {name: dvdqn}
