description: The thesis's cross-entropy method on FrozenLake 4x4, without slipping (section 4.1.1)
extends: _cem.yaml
updates: 100 # the thesis does not state its budget
env:
  id: FrozenLake-v1
  kwargs: {is_slippery: false}
algo: {gamma: 0.9, batch_size: 100, elite_share: 0.7}
by_rule:
  pc: {optim: {lr: 1.2}}
  bp: {optim: {lr: 1.0}}
diagnostics: {optimum: true}
