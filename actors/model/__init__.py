"""Values, commands and errors that every layer shares, one subject a file. Times are Unix milliseconds.

Many of these values are stored as JSON, so a field's name and its default are part of the store's format.
"""
