"""What requests do: create, start, stop, save, export and prune."""
