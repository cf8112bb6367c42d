description: REINFORCE, with defaults for any environment whose episodes end
extends: _policy.yaml
optim: {lr: 0.001}
algo: {name: reinforce, batch_size: 4}
