"""The session machine, in `machine`, and the decisions that its transitions are made of."""
