description: The VDQN paper's DDQN on Acrobot-v1
extends: [_acrobot.yaml, _dqn.yaml]
algo: {name: ddqn}
