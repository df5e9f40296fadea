"""Shells, commands and ports in jobs. This code is the same for every back end."""
