"""Commands about a machine: its login, its daemon, its GPUs and its dashboard."""
