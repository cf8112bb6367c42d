description: PPO on the two Bullet tasks, with each form of the losses
seeds: 1
arms:
  - name: Backprop, mean, MSE
    task: AntBulletEnv-v0
    run: pc-thesis/ant-ppo rule.name=bp algo.reduction=mean algo.entropy_bonus=0 algo.critic.loss=mse
    seconds: 3800
    published: {mean_return: 1105.04}
  - name: Backprop, mean and entropy, MSE
    task: AntBulletEnv-v0
    run: pc-thesis/ant-ppo rule.name=bp algo.reduction=mean algo.entropy_bonus=0.001 algo.critic.loss=mse
    seconds: 3800
    published: {mean_return: 1145.47}
  - name: PC (gradient solver), mean, MSE
    task: AntBulletEnv-v0
    run: pc-thesis/ant-ppo rule.name=pc algo.reduction=mean algo.entropy_bonus=0 algo.critic.loss=mse
    seconds: 5500
    published: {mean_return: 1038.19}
  - name: PC (gradient solver), mean and entropy, MSE
    task: AntBulletEnv-v0
    run: pc-thesis/ant-ppo rule.name=pc algo.reduction=mean algo.entropy_bonus=0.001 algo.critic.loss=mse
    seconds: 5500
    published: {mean_return: 1060.53}
  - name: PC (gradient solver), sum, MSE
    task: AntBulletEnv-v0
    run: pc-thesis/ant-ppo rule.name=pc algo.reduction=sum algo.entropy_bonus=0 algo.critic.loss=mse
    seconds: 5500
    published: {mean_return: 671.94}
  - name: PC (gradient solver), sum and entropy, MSE
    task: AntBulletEnv-v0
    run: pc-thesis/ant-ppo rule.name=pc algo.reduction=sum algo.entropy_bonus=0.001 algo.critic.loss=mse
    seconds: 5500
    published: {mean_return: 640.53}
  - name: PC (gradient solver), sum, SSE
    task: AntBulletEnv-v0
    run: pc-thesis/ant-ppo rule.name=pc algo.reduction=sum algo.entropy_bonus=0 algo.critic.loss=sse
    seconds: 5500
    published: {mean_return: 660.26}
  - name: PC (gradient solver), sum and entropy, SSE
    task: AntBulletEnv-v0
    run: pc-thesis/ant-ppo rule.name=pc algo.reduction=sum algo.entropy_bonus=0.001 algo.critic.loss=sse
    seconds: 5500
    published: {mean_return: 731.95}
  - name: Backprop, mean, MSE
    task: HalfCheetahBulletEnv-v0
    run: pc-thesis/halfcheetah-ppo rule.name=bp algo.reduction=mean algo.entropy_bonus=0 algo.critic.loss=mse
    seconds: 3800
    published: {mean_return: 989.9}
  - name: Backprop, mean and entropy, MSE
    task: HalfCheetahBulletEnv-v0
    run: pc-thesis/halfcheetah-ppo rule.name=bp algo.reduction=mean algo.entropy_bonus=0.001 algo.critic.loss=mse
    seconds: 3800
    published: {mean_return: 862.61}
  - name: PC (gradient solver), mean, MSE
    task: HalfCheetahBulletEnv-v0
    run: pc-thesis/halfcheetah-ppo rule.name=pc algo.reduction=mean algo.entropy_bonus=0 algo.critic.loss=mse
    seconds: 5500
    published: {mean_return: 740.17}
  - name: PC (gradient solver), mean and entropy, MSE
    task: HalfCheetahBulletEnv-v0
    run: pc-thesis/halfcheetah-ppo rule.name=pc algo.reduction=mean algo.entropy_bonus=0.001 algo.critic.loss=mse
    seconds: 5500
    published: {mean_return: 813.28}
  - name: PC (gradient solver), sum, MSE
    task: HalfCheetahBulletEnv-v0
    run: pc-thesis/halfcheetah-ppo rule.name=pc algo.reduction=sum algo.entropy_bonus=0 algo.critic.loss=mse
    seconds: 5500
    published: {mean_return: 503.03}
  - name: PC (gradient solver), sum and entropy, MSE
    task: HalfCheetahBulletEnv-v0
    run: pc-thesis/halfcheetah-ppo rule.name=pc algo.reduction=sum algo.entropy_bonus=0.001 algo.critic.loss=mse
    seconds: 5500
    published: {mean_return: 672.91}
  - name: PC (gradient solver), sum, SSE
    task: HalfCheetahBulletEnv-v0
    run: pc-thesis/halfcheetah-ppo rule.name=pc algo.reduction=sum algo.entropy_bonus=0 algo.critic.loss=sse
    seconds: 5500
    published: {mean_return: 783.2}
  - name: PC (gradient solver), sum and entropy, SSE
    task: HalfCheetahBulletEnv-v0
    run: pc-thesis/halfcheetah-ppo rule.name=pc algo.reduction=sum algo.entropy_bonus=0.001 algo.critic.loss=sse
    seconds: 5500
    published: {mean_return: 879.51}
