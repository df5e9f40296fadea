"""Choosing among several machines, and moving work between them."""
