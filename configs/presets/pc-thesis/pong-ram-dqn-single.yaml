description: The thesis's single DQN on Pong from RAM
extends: pc-thesis/pong-ram-dqn
algo: {name: dqn}
