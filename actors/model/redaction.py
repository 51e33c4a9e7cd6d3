"""The process's secrets, so that no error shows one. Services and libraries quote keys in their errors."""

from actors.model.text import one_line, safe_text

ERROR_MAX_CHARS = 1000
SECRET_MIN_CHARS = 8
"""A shorter secret is not hidden: it is a placeholder, and may be a common word."""

_secrets: list[str] = []


def keep_secret(secret: str | None) -> None:
    """From now on, `without_secrets` hides this. It applies to the errors of models, tools and channels."""
    secret = (secret or "").strip()
    if len(secret) >= SECRET_MIN_CHARS and secret not in _secrets:
        # The longest are hidden first, because one secret may contain another.
        _secrets[:] = sorted([*_secrets, secret], key=len, reverse=True)


def without_secrets(text: str) -> str:
    """`text` with each secret that `keep_secret` was given left out."""
    for secret in _secrets:
        text = text.replace(secret, "[secret]")
    return text


def error_text(message: object, limit: int = ERROR_MAX_CHARS) -> str:
    """Someone else's error, fit to store and to show. Secrets go first, since a cut would leave half of one."""
    return one_line(safe_text(without_secrets(str(message))), limit)


def keep_secret_field(name: str, value: str) -> None:
    """Keep the value of a header or a variable, if its name says that it is a secret."""
    if any(word in name.lower() for word in ("auth", "key", "token", "secret", "password", "cookie")):
        keep_secret(value)
        keep_secret(value.rpartition(" ")[2])  # Without its scheme, as in `Bearer <token>`.
