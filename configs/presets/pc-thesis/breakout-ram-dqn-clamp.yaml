description: The thesis's double DQN on Breakout from RAM, with the clamp loss
extends: pc-thesis/breakout-ram-dqn
algo: {loss: clamp}
