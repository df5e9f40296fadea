"""Printing and terminals, for all commands."""
