description: The thesis's cross-entropy method on CartPole-v1 (section 4.2.1)
extends: pc-thesis/cartpole-v0-cem
env: {id: CartPole-v1}
optim: {lr: 1.8}
