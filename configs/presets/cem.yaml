description: The cross-entropy method, with defaults for any environment whose episodes end
extends: _policy.yaml
optim: {lr: 0.001}
algo: {name: cem, gamma: 1.0, epochs: 4}
