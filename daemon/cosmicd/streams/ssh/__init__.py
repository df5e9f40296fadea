"""An ssh server for a job, so that its image needs none."""
