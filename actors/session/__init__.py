"""The Session actor, and the pure decisions that it carries out."""
