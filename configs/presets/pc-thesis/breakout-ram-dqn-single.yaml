description: The thesis's single DQN on Breakout from RAM
extends: pc-thesis/breakout-ram-dqn
algo: {name: dqn}
