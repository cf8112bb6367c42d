description: PPO, tuned for CartPole-v1
extends: ppo
steps: 100_000
env: {id: CartPole-v1}
optim: {lr: 0.001, decay_steps: 100_000, final_share: 0.0}
algo: {rollout_steps: 512, gamma: 0.98, gae_lambda: 0.9}
eval: {every: 20_000}
