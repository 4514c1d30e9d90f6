"""The jobs of `pace federate` and of the Flower app."""
