net: {hidden: [64, 64], activation: tanh, init: lecun}
optim: {clip_norm: 0.5}
eval: {every: 50_000, episodes: 3}
log: {every: 2048}
