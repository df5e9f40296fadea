"""The reconciler, which alone starts and ends containers, with its steps and its queue."""
