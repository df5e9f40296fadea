"""Scripts that start, watch and end a job's command."""
