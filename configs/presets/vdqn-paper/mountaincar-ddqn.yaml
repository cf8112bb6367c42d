description: The VDQN paper's DDQN on MountainCar-v0
extends: [_mountaincar.yaml, _dqn.yaml]
algo: {name: ddqn}
