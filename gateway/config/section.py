"""What every part of the config's schema is built from."""

from typing import Annotated, ClassVar, TypeVar

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=1, le=1 << 53)]
Whole = Annotated[int, Meta(ge=0, le=1 << 53)]
Positive = Annotated[float, Meta(gt=0, le=1e15)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
Name = Annotated[str, Meta(pattern=r"\S", description="text that is not blank")]


class Section(msgspec.Struct, frozen=True, rename="camel"):
    unused: ClassVar[tuple[str, ...]] = ()
    """Keys that are valid in OpenClaw and have no effect here. One that is also a field has none until it is read."""
    retired: ClassVar[dict[str, str]] = {}
    """Keys that OpenClaw once had, and what stands in their place."""
    lenient: ClassVar[tuple[str, ...]] = ()
    """Keys that a released gateway ignored. A mistake in one is only a warning, and the whole key is left out."""


class Strict(Section, frozen=True):
    pass


class Switch(Section, frozen=True):
    enabled: bool | None = None


class SecretRef(Section, frozen=True):
    lenient = ("provider",)
    source: str
    id: str
    provider: str | None = None


Secret = str | SecretRef


S = TypeVar("S", bound=Section)


def overlaid(below: S, above: Section) -> S:
    """Copy `below` with each field that `above` sets. Use it only for sections whose fields all default to None."""
    overrides = {name: value for name, value in msgspec.structs.asdict(above).items() if value is not None}
    return msgspec.structs.replace(below, **overrides)
