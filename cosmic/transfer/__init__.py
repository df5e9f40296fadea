"""File lists, archives and mirroring, which both sides use to move files."""
