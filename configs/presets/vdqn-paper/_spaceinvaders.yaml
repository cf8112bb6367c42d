episodes: 100
env: {id: SpaceInvaders-ram-v0, max_episode_steps: 10000, atari: {enabled: false}}
eval: {every: 50_000, episodes: 1}
