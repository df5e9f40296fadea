"""Shells, commands and ports, written once above the back ends."""
