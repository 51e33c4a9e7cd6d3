"""One agent's SQLite store. No SQL on our schema stands outside this package."""
