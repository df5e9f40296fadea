"""Jobs' files on a Docker machine, and the space that they take."""
