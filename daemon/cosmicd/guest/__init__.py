"""The scripts that run inside containers, and the paths that they use there."""
