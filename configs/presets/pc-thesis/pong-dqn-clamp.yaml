description: The thesis's double DQN on Pong from pixels, with the clamp loss
extends: pc-thesis/pong-dqn
algo: {loss: clamp}
