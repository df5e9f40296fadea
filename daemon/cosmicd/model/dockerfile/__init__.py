"""Reading a Dockerfile for the images that it needs, and restricting that of a remote user."""
