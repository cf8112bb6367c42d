episodes: 250
env: {id: CartPole-v0, max_episode_steps: 250}
