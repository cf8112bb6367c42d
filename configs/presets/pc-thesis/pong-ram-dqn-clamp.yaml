description: The thesis's double DQN on Pong from RAM, with the clamp loss
extends: pc-thesis/pong-ram-dqn
algo: {loss: clamp}
