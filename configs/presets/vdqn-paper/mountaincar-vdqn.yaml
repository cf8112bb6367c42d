description: The VDQN paper's VDQN on MountainCar-v0
extends: [_mountaincar.yaml, _vdqn.yaml]
algo: {name: vdqn}
optim: {lr: 0.01}
