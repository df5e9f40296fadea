"""The HTTP API. A route parses its request, calls an operation or a stream, and replies."""
