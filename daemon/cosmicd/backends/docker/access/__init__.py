"""Reaching into running containers: commands, terminals, ports and usage."""
