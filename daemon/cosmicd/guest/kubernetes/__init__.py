"""Scripts that run in a pod."""
