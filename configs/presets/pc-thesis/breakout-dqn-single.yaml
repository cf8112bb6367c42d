description: The thesis's single DQN on Breakout from pixels
extends: pc-thesis/breakout-dqn
algo: {name: dqn}
