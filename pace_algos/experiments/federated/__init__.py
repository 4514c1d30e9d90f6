"""`pace reproduce federated`."""
