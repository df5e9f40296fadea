"""Code shared by the back ends whose jobs are placed by a cluster's own scheduler."""
