episodes: 500
env: {id: Acrobot-v1, max_episode_steps: 500}
