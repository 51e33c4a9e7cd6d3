"""Matrix, in rooms that are not encrypted."""

from gateway.channels.matrix.adapter import Matrix

__all__ = ["Matrix"]
