description: The VDQN paper's DQN on SpaceInvaders-v0 from RAM
extends: [_spaceinvaders.yaml, _dqn.yaml]
algo: {name: dqn}
