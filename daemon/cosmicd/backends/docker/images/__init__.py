"""Finding, pulling and building images."""
