"""Jobs as pods of a Kubernetes cluster, which schedules them."""
