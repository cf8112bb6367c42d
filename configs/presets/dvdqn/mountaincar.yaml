description: Double variational DQN, tuned for MountainCar-v0
extends: ddqn/mountaincar
algo:
  name: dvdqn
  epsilon: {start: 0, end: 0}
