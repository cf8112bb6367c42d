"""Learning rules: each computes parameter gradients from a network, inputs and an output loss."""
