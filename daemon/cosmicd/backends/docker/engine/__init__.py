"""Talking to the engine, and running short-lived containers on it."""
