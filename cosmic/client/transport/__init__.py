"""Reaching a daemon: over its Unix socket, over TLS, or through ssh."""
