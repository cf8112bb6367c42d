description: Variational DQN, with defaults for any environment that has discrete actions
algo: {name: vdqn}
