description: Deep Q-learning, with defaults for any environment that has discrete actions
algo: {name: dqn}
