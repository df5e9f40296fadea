"""Restoring a backup. machine.py goes through all that is restored."""
