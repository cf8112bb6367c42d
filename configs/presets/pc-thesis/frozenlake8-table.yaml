description: The thesis's hand-crafted buffer on FrozenLake 8x8 (section 4.1.3)
extends: pc-thesis/frozenlake-table
updates: 4000
env.kwargs.map_name: 8x8
algo: {batch_size: 256}
by_rule:
  pc: {optim: {lr: 0.015}}
  bp: {optim: {lr: 0.01}}
