"""Jobs' files, on the cluster's volumes."""
