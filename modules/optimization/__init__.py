"""Gradient updates, optimizers and diagnostics of updates."""
