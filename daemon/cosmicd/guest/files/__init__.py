"""What reads and writes a job's files."""
