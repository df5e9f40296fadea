"""Shells, commands, logs, files and ports, written once above the back ends."""
