"""Scripts that read and write a job's files."""
