description: Advantage actor-critic, with defaults for any environment
extends: _policy.yaml
optim: {lr: 0.0007}
algo: {name: a2c}
