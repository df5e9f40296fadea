"""Root disks on any back end: layers, listings, templates and builds."""
