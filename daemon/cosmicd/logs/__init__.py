"""Jobs' logs: reading, merging, dating and trimming them."""
