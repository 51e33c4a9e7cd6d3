"""What a turn sends to a model, and what it makes of the answer."""
