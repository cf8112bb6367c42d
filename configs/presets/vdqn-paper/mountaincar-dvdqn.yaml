description: The VDQN paper's DVDQN on MountainCar-v0
extends: [_mountaincar.yaml, _vdqn.yaml]
algo: {name: dvdqn}
