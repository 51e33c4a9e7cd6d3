"""`trioclaw security audit`."""
