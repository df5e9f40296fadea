"""Creating, starting, observing and parking jobs' containers."""
