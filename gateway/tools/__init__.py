"""The tools that the gateway adds to those of `actors`."""
