"""Moving files to and from jobs."""
