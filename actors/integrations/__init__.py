"""Adapters to other packages. Each needs its own extra, so nothing here is imported by `actors` itself."""
