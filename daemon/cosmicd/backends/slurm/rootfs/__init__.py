"""Images, layers and builders on Slurm."""
