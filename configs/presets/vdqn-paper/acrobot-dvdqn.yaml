description: The VDQN paper's DVDQN on Acrobot-v1
extends: [_acrobot.yaml, _vdqn.yaml]
algo: {name: dvdqn}
