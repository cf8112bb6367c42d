"""Trained agents: acting, evaluation, video and export."""
