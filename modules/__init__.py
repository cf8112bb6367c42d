"""Algorithms as LightningModules, and the networks, rules and back ends that they use."""

if not __name__.startswith("inferl."):  # a second import would define duplicate classes
    raise ImportError("Import this package as inferl.modules.")
