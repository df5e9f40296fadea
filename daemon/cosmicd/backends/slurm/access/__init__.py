"""Commands, terminals and ports in running Slurm jobs."""
