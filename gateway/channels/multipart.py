"""Requests that carry files."""

import re
import secrets

import msgspec

import actors
from gateway.protocol.shapes import Json


def form(params: Json) -> tuple[bytes, dict[str, str]]:
    """The body and its headers. An `Attachment` becomes a file, and any other value but a text becomes JSON."""
    boundary, pieces = secrets.token_hex(16), []
    for name, value in params.items():
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"'
        if isinstance(value, actors.Attachment):
            file_name = re.sub(r'["\\\x00-\x1f\x7f]', "_", value.name) or name
            is_type = re.fullmatch(r"[\w.+-]+/[\w.+-]+", value.media_type, re.ASCII)
            head += f'; filename="{file_name}"\r\n'
            head += f"Content-Type: {value.media_type if is_type else 'application/octet-stream'}"
            data = value.data
        else:
            data = value.encode() if isinstance(value, str) else msgspec.json.encode(value)
        pieces += [head.encode(errors="replace"), b"\r\n\r\n", data, b"\r\n"]
    pieces.append(f"--{boundary}--\r\n".encode())
    return b"".join(pieces), {"content-type": f"multipart/form-data; boundary={boundary}"}
