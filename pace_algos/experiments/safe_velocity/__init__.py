"""`pace reproduce safe-velocity`."""
