description: The VDQN paper's VDQN on SpaceInvaders-v0 from RAM
extends: [_spaceinvaders.yaml, _vdqn.yaml]
algo: {name: vdqn}
