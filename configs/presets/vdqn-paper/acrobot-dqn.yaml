description: The VDQN paper's DQN on Acrobot-v1
extends: [_acrobot.yaml, _dqn.yaml]
algo: {name: dqn}
