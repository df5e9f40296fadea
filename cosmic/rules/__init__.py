"""Rules that the client and the daemon must apply in the same way."""
