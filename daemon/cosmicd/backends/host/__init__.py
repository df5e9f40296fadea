"""The daemon's own machine: its folders, disks, terminals and GPUs."""
