"""Keeps a store bounded: retention by age and count, the disk budget, and the checkpoint gate."""
