"""Parts for testing a host: the auditor and a scripted model."""
