"""Live connections to a job: shells, commands, logs, ports and editors."""
