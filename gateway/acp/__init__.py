"""The Agent Client Protocol, spoken to an editor on behalf of a running gateway."""
