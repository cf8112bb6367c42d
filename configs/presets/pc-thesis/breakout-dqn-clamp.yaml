description: The thesis's double DQN on Breakout from pixels, with the clamp loss
extends: pc-thesis/breakout-dqn
algo: {loss: clamp}
