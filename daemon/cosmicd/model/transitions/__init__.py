"""How a job goes from one state to the next, as pure functions."""
