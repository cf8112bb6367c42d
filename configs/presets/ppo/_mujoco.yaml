extends: ppo
steps: 1_000_000
optim: {decay_steps: 1_000_000, final_share: 0.0}
log: {every: 10_240}
