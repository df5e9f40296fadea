"""What users write: job.config.json, sweeps and a back end's options."""
