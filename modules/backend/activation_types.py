"""Integer codes of the activation functions, which both back ends branch on."""

RELU, TANH, SIGMOID = range(3)
