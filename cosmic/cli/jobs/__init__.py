"""Commands that create, inspect and end jobs."""
