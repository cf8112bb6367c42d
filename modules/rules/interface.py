"""What a learning rule implements, and how it is called."""

from collections.abc import Iterable
from typing import Any, Protocol

from inferl.modules.backend.dispatch import Backend
from inferl.modules.backend.portable import PORTABLE_DEFINITIONS, Array, portable
from inferl.modules.networks.network import Network
from inferl.modules.objectives.losses import OutputLoss


class LearningRule(Protocol):
    def write_gradients(
        self, network: Network, inputs: Array, loss: OutputLoss, gradient: Array
    ) -> tuple[Array, Array]:
        """Overwrite `gradient` with the parameter gradient, summed over the samples.

        Args:
            network: The network or ensemble.
            inputs: Shape [batch, inputs].
            loss: The loss on the network's output.
            gradient: A vector with the network's parameter layout, followed by the loss's.

        Returns:
            The feedforward loss and the differentiated energy, each summed over the samples.
        """


class ScheduledRule(Protocol):
    """A rule that depends on the update's index, or takes several optimizer steps per batch."""

    def schedule_steps(
        self, backend: Backend, network: Network, inputs: Array, update_index: int
    ) -> Iterable[LearningRule]:
        """Return the rule of each optimizer step on `inputs`, which has shape [batch, inputs]."""


def is_scheduled(rule: Any) -> bool:
    """Return whether `rule` is a `ScheduledRule`."""
    return hasattr(rule, "schedule_steps")


def supports_numba(rule: Any) -> bool:
    """Return whether `rule` and each rule or solver in its fields are `portable` NamedTuples."""
    is_portable = isinstance(rule, tuple) and type(rule) in PORTABLE_DEFINITIONS
    return is_portable and all(
        supports_numba(field)
        for field in rule
        if hasattr(field, "write_gradients") or hasattr(field, "minimize_energy")
    )


@portable
def compute_gradients(
    rule: LearningRule, network: Network, inputs: Array, loss: OutputLoss, gradient: Array
) -> tuple[Array, Array]:
    """Call `rule.write_gradients`. This is the entry point for `Backend.call`."""
    return rule.write_gradients(network, inputs, loss, gradient)
