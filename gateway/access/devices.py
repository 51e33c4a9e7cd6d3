"""Device signatures. A device's key grants nothing by itself: the token does. A bad signature is still refused."""

import base64
import hashlib
from collections.abc import Iterable
from contextlib import suppress

import msgspec

SIGNED_WITHIN_MS = 120_000


class Device(msgspec.Struct, frozen=True, rename="camel"):
    id: str
    public_key: str
    signature: str
    signed_at: int
    nonce: str = ""


def device_problem(device: Device, texts: Iterable[str], nonce: str, now: int) -> tuple[str, str] | None:
    """The message and the code of what is wrong, if anything is. The signature may be over any of `texts`."""
    # Imported here: most clients have no device, and the library costs every start 10 MB.
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        key = Ed25519PublicKey.from_public_bytes(_bytes(device.public_key))
    except ValueError:
        return "device public key invalid", "DEVICE_AUTH_PUBLIC_KEY_INVALID"
    if hashlib.sha256(key.public_bytes_raw()).hexdigest() != device.id:
        return "device identity mismatch", "DEVICE_AUTH_DEVICE_ID_MISMATCH"
    if abs(now - device.signed_at) > SIGNED_WITHIN_MS:
        return "device signature expired", "DEVICE_AUTH_SIGNATURE_EXPIRED"
    if device.nonce != nonce:
        return "device nonce mismatch", "DEVICE_AUTH_NONCE_MISMATCH"
    for text in texts:
        with suppress(InvalidSignature, ValueError):
            key.verify(_bytes(device.signature), text.encode())
            return None
    return "device signature invalid", "DEVICE_AUTH_SIGNATURE_INVALID"


def _bytes(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")
