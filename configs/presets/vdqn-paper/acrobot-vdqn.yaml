description: The VDQN paper's VDQN on Acrobot-v1
extends: [_acrobot.yaml, _vdqn.yaml]
algo: {name: vdqn}
