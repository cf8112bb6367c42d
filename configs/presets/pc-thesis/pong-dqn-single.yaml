description: The thesis's single DQN on Pong from pixels
extends: pc-thesis/pong-dqn
algo: {name: dqn}
