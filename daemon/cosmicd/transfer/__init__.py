"""Moving files: uploads, syncs, copies, results and frozen workspaces."""
