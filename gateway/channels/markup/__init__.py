"""From Markdown to each service's own form."""
