"""What sharing a machine adds: users and keys, quotas, secrets, idle reclaim, usage and disk."""
