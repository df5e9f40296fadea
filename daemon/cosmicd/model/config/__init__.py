"""What users write: job.config.json, Dockerfiles, sweeps and a back end's options."""
