"""Commands for files, volumes, exports and secrets."""
