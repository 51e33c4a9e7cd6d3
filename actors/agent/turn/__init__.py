"""One turn: model calls, tools and compaction."""
