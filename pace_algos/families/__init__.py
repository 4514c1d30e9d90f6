"""What each kind of environment brings to the jobs. This module imports nothing, so image jobs start without SB3."""
