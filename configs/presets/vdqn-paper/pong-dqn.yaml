description: The VDQN paper's DQN on Pong-v0 from RAM
extends: [_pong.yaml, _dqn.yaml]
algo: {name: dqn}
