"""The interface to what runs containers, and its implementations."""
