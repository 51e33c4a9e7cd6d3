"""TLS with no I/O of its own. Trio's `SSLStream` can be read only by a task, and the tick has none for each stream."""

import ssl

RECORD_MAX_BYTES = 16 << 10


class Tls:
    """A client's side. Its methods raise `ssl.SSLError`."""

    def __init__(self, context: ssl.SSLContext, hostname: str) -> None:
        self.established = self.ended = False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(
            self._incoming, self._outgoing, server_hostname=hostname.removesuffix(".")
        )

    @property
    def has_output(self) -> bool:
        return self._outgoing.pending > 0

    def encrypt(self, plain: bytes) -> bytes:
        """What to send for `plain`, after whatever the protocol itself has to say."""
        if plain:
            self._tls.write(plain)
        return self._outgoing.read()

    def decrypt(self, received: bytes) -> bytes:
        """The plain text that `received` completes. Until the handshake is over, it advances that."""
        self._incoming.write(received)
        records = []
        try:
            if not self.established:
                self._tls.do_handshake()
                self.established = True
            while self._incoming.pending and not self.ended:
                records.append(record := self._tls.read(RECORD_MAX_BYTES))
                self.ended = not record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.ended = True
        return b"".join(records)
