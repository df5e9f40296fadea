"""Keeping, capturing and exporting containers' root disks."""
