"""Jobs as Slurm jobs that run Apptainer, for an ordinary user on a login node."""
