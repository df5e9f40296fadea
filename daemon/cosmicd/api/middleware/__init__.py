"""What a request passes through before it reaches a route."""
