"""Commands that reach into a running job: shells, ssh, ports and editors."""
