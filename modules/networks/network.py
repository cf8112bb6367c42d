"""Networks as views of one flat parameter vector, and their forward and backward passes."""

from typing import NamedTuple, Protocol

import numpy as np

from inferl.modules.backend import ops
from inferl.modules.backend.convolution import (
    ConvGeometry,
    compute_conv_input_gradient,
    convolve,
    write_conv_gradient,
)
from inferl.modules.backend.portable import Array, portable


class Network(Protocol):
    """The layer-wise operations that learning rules use.

    Activities, predictions and errors have shape [rows, width]. An ensemble stacks one copy of the
    batch per member, so rows = members * batch. Layer 0 reads the network's input.
    """

    @property
    def parameters(self) -> Array: ...

    @property
    def ensemble_size(self) -> int: ...

    def count_layers(self) -> int:
        """Return the number of layers that have parameters."""

    def apply_activation(self, values: Array) -> Array:
        """Map a hidden layer's pre-activation `values` to the next layer's input."""

    def forward_layer(self, layer: int, activity: Array) -> Array:
        """Return the prediction of `layer` from its input, `activity`."""

    def compute_input_vjp(self, layer: int, activity: Array, error: Array) -> Array:
        """Backpropagate `error` on the prediction of `layer` to the previous pre-activations."""

    def compute_input_jvp(self, layer: int, activity: Array, direction: Array) -> Array:
        """Return the change in the prediction of `layer`, per unit of `direction`.

        `direction` is a change in the previous pre-activations.
        """

    def write_parameter_gradient(
        self, layer: int, activity: Array, error: Array, gradient: Array
    ) -> None:
        """Backpropagate `error` to the parameters of `layer`, into its slice of `gradient`."""


class ForwardResult(NamedTuple):
    """Each hidden layer's activity, and the network's output."""

    activities: list[Array]
    output: Array


@portable
class DenseNetwork(NamedTuple):
    """Layer l computes activity @ W_l + b_l. Hidden layers apply the activation to that."""

    parameters: Array
    weight_shapes: np.ndarray  # each layer's fan-in and fan-out, with shape [layers, 2]
    offsets: np.ndarray  # the boundaries of the layers in `parameters`, with shape [layers + 1]
    ensemble_size: int
    activation: int  # a value of `ops.ACTIVATIONS`
    negative_slope: float  # if positive, the activation is a leaky ReLU instead

    def count_layers(self) -> int:
        return len(self.weight_shapes)

    def get_layer_parameters(self, flat: Array, layer: int) -> tuple[Array, Array]:
        """Return views of `flat`, a vector with the layout of the parameters.

        Returns:
            The weight [members, fan_in, fan_out] and the bias [members, fan_out] of `layer`.
        """
        fan_in = self.weight_shapes[layer, 0]
        fan_out = self.weight_shapes[layer, 1]
        start = self.offsets[layer]
        stop = self.offsets[layer + 1]
        bias_start = stop - self.ensemble_size * fan_out
        weight = ops.reshape_view(flat[start:bias_start], (self.ensemble_size, fan_in, fan_out))
        return weight, ops.reshape_view(flat[bias_start:stop], (self.ensemble_size, fan_out))

    def apply_activation(self, values: Array) -> Array:
        if self.negative_slope > 0:
            return ops.scale_nonpositive(values, values, self.negative_slope)
        return ops.apply_activation(self.activation, values)

    def apply_gates(self, activity: Array, vectors: Array) -> Array:
        """Multiply `vectors` by the activation's slope at `activity`. It may overwrite them."""
        if self.negative_slope > 0:
            return ops.scale_nonpositive(vectors, activity, self.negative_slope)
        return ops.multiply_activation_derivative(self.activation, activity, vectors)

    def forward_layer(self, layer: int, activity: Array) -> Array:
        weight, bias = self.get_layer_parameters(self.parameters, layer)
        return ops.apply_linear(activity, weight, bias)

    def compute_input_vjp(self, layer: int, activity: Array, error: Array) -> Array:
        weight, _ = self.get_layer_parameters(self.parameters, layer)
        return self.apply_gates(activity, ops.matmul_transposed(error, weight))

    def compute_input_jvp(self, layer: int, activity: Array, direction: Array) -> Array:
        weight, bias = self.get_layer_parameters(self.parameters, layer)
        gated = self.apply_gates(activity, ops.copy(direction))
        return ops.apply_linear(gated, weight, ops.zeros_like(bias))

    def write_parameter_gradient(
        self, layer: int, activity: Array, error: Array, gradient: Array
    ) -> None:
        weight, bias = self.get_layer_parameters(gradient, layer)
        ops.write_linear_gradient(activity, error, weight, bias)


@portable
class ConvNetwork(NamedTuple):
    """A dense network whose first layers apply their weights to each patch of an image."""

    dense: DenseNetwork
    geometries: np.ndarray  # one row per convolution, with the fields of `ConvGeometry`
    parameters: Array
    ensemble_size: int

    def count_layers(self) -> int:
        return self.dense.count_layers()

    def get_conv_geometry(self, layer: int) -> ConvGeometry:
        row = self.geometries[layer]
        return ConvGeometry(
            int(row[0]), int(row[1]), int(row[2]), int(row[3]), int(row[4]), row[5] > 0
        )

    def apply_activation(self, values: Array) -> Array:
        return self.dense.apply_activation(values)

    def forward_layer(self, layer: int, activity: Array) -> Array:
        if layer >= len(self.geometries):
            return self.dense.forward_layer(layer, activity)
        weight, bias = self.dense.get_layer_parameters(self.parameters, layer)
        return convolve(activity, weight, bias, self.get_conv_geometry(layer))

    def compute_input_vjp(self, layer: int, activity: Array, error: Array) -> Array:
        if layer >= len(self.geometries):
            return self.dense.compute_input_vjp(layer, activity, error)
        weight, _ = self.dense.get_layer_parameters(self.parameters, layer)
        vjp = compute_conv_input_gradient(error, weight, self.get_conv_geometry(layer))
        return self.dense.apply_gates(activity, vjp)

    def compute_input_jvp(self, layer: int, activity: Array, direction: Array) -> Array:
        if layer >= len(self.geometries):
            return self.dense.compute_input_jvp(layer, activity, direction)
        weight, bias = self.dense.get_layer_parameters(self.parameters, layer)
        gated = self.dense.apply_gates(activity, ops.copy(direction))
        return convolve(gated, weight, ops.zeros_like(bias), self.get_conv_geometry(layer))

    def write_parameter_gradient(
        self, layer: int, activity: Array, error: Array, gradient: Array
    ) -> None:
        if layer >= len(self.geometries):
            self.dense.write_parameter_gradient(layer, activity, error, gradient)
        else:
            weight, bias = self.dense.get_layer_parameters(gradient, layer)
            write_conv_gradient(activity, error, weight, bias, self.get_conv_geometry(layer))


@portable
def run_forward_pass(network: Network, first_prediction: Array) -> ForwardResult:
    """Continue a forward pass from `first_prediction`, the output of layer 0."""
    activities = []
    prediction = first_prediction
    for layer in range(1, network.count_layers()):
        activities.append(network.apply_activation(prediction))
        prediction = network.forward_layer(layer, activities[-1])
    return ForwardResult(activities, prediction)


@portable
def compute_outputs(network: Network, inputs: Array) -> Array:
    """Map `inputs` [rows, inputs] to outputs [rows, outputs], without keeping the activities."""
    prediction = network.forward_layer(0, inputs)
    for layer in range(1, network.count_layers()):
        prediction = network.forward_layer(layer, network.apply_activation(prediction))
    return prediction


@portable
def backpropagate_errors(
    network: Network, activities: list[Array], output_error: Array
) -> list[Array]:
    """Return the error of each hidden layer, in order from the input to the output."""
    errors = []
    error = output_error
    for layer in range(len(activities), 0, -1):
        error = network.compute_input_vjp(layer, activities[layer - 1], error)
        errors.append(error)
    errors.reverse()
    return errors


@portable
def write_layer_gradients(
    network: Network,
    inputs: Array,
    activities: list[Array],
    errors: list[Array],
    output_error: Array,
    gradient: Array,
) -> None:
    """Fill `gradient` with each layer's presynaptic activityᵀ @ error, under any rule."""
    for layer in range(network.count_layers()):
        activity = activities[layer - 1] if layer > 0 else inputs
        error = errors[layer] if layer < len(errors) else output_error
        network.write_parameter_gradient(layer, activity, error, gradient)
