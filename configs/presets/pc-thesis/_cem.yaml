net: {hidden: [128, 128], activation: relu}
rule: {solver: gradient, presynaptic: settled, steps: 128, rate: 0.1, rate_control: halve}
optim: {name: sgd}
algo: {name: cem, normalise_observations: false, output_scale: 1.0, nudge: None}
eval: {every: 100_000}
diagnostics: {every: 100_000}
