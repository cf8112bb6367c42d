description: Proximal policy optimisation, with defaults for any environment
extends: _policy.yaml
optim: {lr: 0.0003}
algo: {name: ppo}
