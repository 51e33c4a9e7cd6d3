"""One result of the security audit."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True, rename="camel"):
    check_id: str
    severity: Literal["critical", "warn", "info"]
    title: str
    detail: str
    remediation: str
