extends: _shared.yaml
net: {init: wide}
algo: {sigma: 0.01, kl_weight: 1.0, prior: flat, initial_scale: 0.017, draw: step, target_draw: row}
