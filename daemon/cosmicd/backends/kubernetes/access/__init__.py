"""Reaching into pods: commands, terminals and ports."""
