episodes: 1000
env: {id: MountainCar-v0, max_episode_steps: 1000}
