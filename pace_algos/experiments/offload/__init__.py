"""`pace reproduce offload`."""
