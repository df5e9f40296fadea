"""The Python SDK, and its transport."""
