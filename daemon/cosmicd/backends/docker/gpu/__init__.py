"""Giving containers their GPUs."""
