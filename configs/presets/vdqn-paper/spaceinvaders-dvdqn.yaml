description: The VDQN paper's DVDQN on SpaceInvaders-v0 from RAM
extends: [_spaceinvaders.yaml, _vdqn.yaml]
algo: {name: dvdqn}
