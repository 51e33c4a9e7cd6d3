"""The actor that keeps a store bounded, and the passes that it runs."""
