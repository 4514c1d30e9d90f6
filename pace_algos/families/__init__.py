"""One record for each family of environments."""
