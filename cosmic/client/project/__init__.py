"""Reading the user's project: its config, its environment, and which files to send."""
