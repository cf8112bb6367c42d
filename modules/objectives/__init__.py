"""Output losses and action distributions."""
