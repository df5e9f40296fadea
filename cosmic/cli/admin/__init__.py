"""Commands for users, quotas, usage and disk space."""
