"""One report of what works and what does not, for every place that shows it. docs/monitoring.md is the manual."""
