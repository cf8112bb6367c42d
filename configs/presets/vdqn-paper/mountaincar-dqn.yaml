description: The VDQN paper's DQN on MountainCar-v0
extends: [_mountaincar.yaml, _dqn.yaml]
algo: {name: dqn}
