"""Background loops that watch jobs, cards and disks."""
