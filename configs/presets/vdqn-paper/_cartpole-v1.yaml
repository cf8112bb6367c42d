episodes: 800
env: {id: CartPole-v1, max_episode_steps: 500}
