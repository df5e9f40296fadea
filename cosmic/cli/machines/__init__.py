"""Commands about a machine: its login, daemon, GPUs, notifications and dashboard."""
