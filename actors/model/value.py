"""The base of every value, and new ids."""

import uuid

import msgspec


def new_id() -> str:
    return str(uuid.uuid4())


class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """An immutable value whose JSON leaves defaults out."""
