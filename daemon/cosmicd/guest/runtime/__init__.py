"""What starts, watches and ends a job's command."""
