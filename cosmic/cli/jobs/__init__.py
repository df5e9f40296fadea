"""Commands that create, enter, inspect and end jobs."""
