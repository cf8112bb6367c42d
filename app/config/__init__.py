"""Loads presets, YAML files and overrides into a validated `Config`, without importing torch."""
