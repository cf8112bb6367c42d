# The paper tries learning rates of 0.01 and 0.001 and discounts of 0.9 and 0.99, and does not
# report the best.
# Each classic-control preset has the pair with the best measured return: see docs/reproduction.md.
net: {hidden: [100, 100], activation: relu}
rule: {name: bp}
optim: {name: adam, lr: 0.001}
algo: {gamma: 0.99, batch_size: 64, buffer_size: 1_000_000, learning_starts: 500, target_every: 100}
