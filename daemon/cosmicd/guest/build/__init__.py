"""Scripts that install a job's environment."""
