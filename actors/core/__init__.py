"""Decisions. Everything here takes values and returns values: no clock, no task, no file."""
