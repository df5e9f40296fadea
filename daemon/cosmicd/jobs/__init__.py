"""What a job is, where it runs, and the reconciler that makes it so."""
