description: Tabular Q-learning, for Discrete observations
net: {hidden: []}
rule: {name: bp}
optim: {name: sgd, lr: 0.1}
algo: {name: tabular, batch_size: 1, buffer_size: 1, learning_starts: 1, target_every: 1}
