"""The shapes of the API's replies."""
