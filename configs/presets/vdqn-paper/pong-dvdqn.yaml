description: The VDQN paper's DVDQN on Pong-v0 from RAM
extends: [_pong.yaml, _vdqn.yaml]
algo: {name: dvdqn}
