"""Run folders, policy files, and the workers that fill them."""
