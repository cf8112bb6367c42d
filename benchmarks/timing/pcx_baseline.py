"""Times PCX's jitted update on the case in each .npz file. It runs in PCX's own environment.

For each file, it saves the first layer's weights after one update, and prints seconds per update.
"""

import sys
import timeit

import jax
import numpy as np
import optax
import pcx.functional as pxf
import pcx.nn as pxnn
import pcx.predictive_coding as pxc
import pcx.utils as pxu

PER_SAMPLE = pxu.M(pxc.VodeParam | pxc.VodeParam.Cache).to((None, 0))
HIDDEN = pxu.M_hasnot(pxc.VodeParam, frozen=True)
WEIGHTS = pxu.M(pxnn.LayerParam)
CALLS_PER_REPEAT = 5


class Network(pxc.EnergyModule):
    def __init__(self, layers):
        super().__init__()
        self.layers = [pxnn.Linear(*weight.shape) for weight, _ in layers]
        for layer, (weight, bias) in zip(self.layers, layers, strict=True):
            layer.nn.weight.set(jax.numpy.array(weight.T))
            layer.nn.bias.set(jax.numpy.array(bias))
        self.vodes = [pxc.Vode() for _ in layers]
        self.vodes[-1].h.frozen = True

    def __call__(self, activity):
        for layer, vode in zip(self.layers, self.vodes, strict=True):
            activity = jax.nn.relu(vode(layer(activity)))


@pxf.vmap(PER_SAMPLE, in_axes=(0, 0), out_axes=0)
def initialize_activities(inputs, target, *, model):
    model(inputs)
    model.vodes[-1].set("h", target)
    return target


@pxf.vmap(PER_SAMPLE, in_axes=(0,), out_axes=0)
def compute_energies(inputs, *, model):
    model(inputs)
    return model.energy()


def compute_gradient(mask, inputs, model):
    def sum_energies(inputs, *, model):
        return compute_energies(inputs, model=model).sum()

    with pxu.step(model, clear_params=pxc.VodeParam.Cache):
        differentiate = pxf.value_and_grad(pxu.M(mask).to([False, True]))
        return differentiate(sum_energies)(inputs, model=model)[1]["model"]


@pxf.jit(static_argnums=0)
def update_weights(step_count, inputs, target, *, model, weight_optimizer, activity_optimizer):
    def run_inference_step(_, inputs, *, model, activity_optimizer):
        activity_optimizer.step(model, compute_gradient(HIDDEN, inputs, model))
        return inputs, None

    with pxu.step(model, (pxc.STATUS.INIT, pxc.STATUS.NONE), clear_params=pxc.VodeParam.Cache):
        initialize_activities(inputs, target, model=model)
    activity_optimizer.init(HIDDEN(model))
    pxf.scan(run_inference_step, xs=jax.numpy.arange(step_count))(
        inputs, model=model, activity_optimizer=activity_optimizer
    )
    activity_optimizer.clear()
    weight_optimizer.step(model, compute_gradient(WEIGHTS, inputs, model))


def measure_update(path):
    """Return the seconds per update on the case in `path`."""
    case = np.load(path)
    model = Network([(case[f"w{layer}"], case[f"b{layer}"]) for layer in range(case["depth"])])
    modules = {
        "model": model,
        "weight_optimizer": pxu.Optim(lambda: optax.sgd(float(case["lr"])), WEIGHTS(model)),
        "activity_optimizer": pxu.Optim(lambda: optax.sgd(float(case["rate"]))),
    }
    step_count = int(case["steps"])
    inputs = jax.numpy.array(case["inputs"])
    target = jax.numpy.array(case["target"])

    def run_update():
        update_weights(step_count, inputs, target, **modules)
        return model.layers[0].nn.weight.get().block_until_ready()

    np.save(f"{path}.first-layer", np.array(run_update()).T)
    run_update()  # the first update changed the state's structure, so this call compiles again
    durations = timeit.repeat(run_update, number=CALLS_PER_REPEAT, repeat=int(case["repeats"]))
    return min(durations) / CALLS_PER_REPEAT


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(measure_update(path))
