description: The thesis's supervised task on FrozenLake 4x4 (section 4.1.5)
extends: pc-thesis/frozenlake-table
algo: {data: supervised, batch_size: 16}
by_rule:
  pc: {optim: {lr: 0.07}}
  bp: {optim: {lr: 0.05}}
