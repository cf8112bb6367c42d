description: The thesis's hand-crafted buffer on FrozenLake 4x4 (section 4.1.3)
extends: pc-thesis/frozenlake-dqn
updates: 1000 # the thesis does not state its budget
rule: {steps: 128, rate: 0.1}
algo: {data: table, batch_size: 64}
eval: {every: None}
log: {every: 1}
diagnostics: {every: 100, settling: false}
by_rule:
  pc: {optim: {lr: 0.08}}
  bp: {optim: {lr: 0.06}}
