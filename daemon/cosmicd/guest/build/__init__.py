"""What installs a job's environment."""
