description: Double variational DQN, with defaults for any environment that has discrete actions
algo: {name: dvdqn}
