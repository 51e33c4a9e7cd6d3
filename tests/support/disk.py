"""A disk under SQLite that can fill up, fail, or lose what was not synced."""

import os
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import apsw


class Disk(apsw.VFS):
    """While its block lasts, every new connection in this process uses it."""

    def __init__(self):
        super().__init__("faulty", "unix", makedefault=True)
        self.full = self.off = self.skipping_syncs = False
        self.failing_syncs = self.failing_writes = 0
        self._synced, self._unsynced = {}, {}

    def __enter__(self):
        self._fsync = patch.object(os, "fsync", self._sync_plain_file)
        self._fsync.start()
        return self

    def _sync_plain_file(self, descriptor):
        for path in self._unsynced:
            with suppress(TypeError, FileNotFoundError):
                if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                    self.keep(path)

    def keep(self, path):
        if not self.off and not self.skipping_syncs:
            content = self._synced.setdefault(path, bytearray())
            for offset, data in (unsynced := self._unsynced.get(path, [])):
                content += bytes(max(0, offset - len(content)))
                content[offset : None if data is None else offset + len(data)] = data or b""
            unsynced.clear()

    def __exit__(self, *_):
        self._fsync.stop()
        self.unregister()

    def cut_power(self):
        """From now on nothing becomes durable."""
        self.off = True

    def restore_power(self):
        """Put each file back as it was at its last sync. Every connection must be closed."""
        for path, content in self._synced.items():
            Path(path.removesuffix("-wal") + "-shm").unlink(missing_ok=True)
            Path(path).write_bytes(content)
        self._unsynced.clear()
        self.off = False

    def xOpen(self, name, flags):
        return _File(self, name, flags)

    def xDelete(self, name, syncdir):
        if not self.off:
            self._synced.pop(name, None)
            self._unsynced.pop(name, None)
        super().xDelete(name, syncdir)

    def excepthook(self, *_):
        pass


class _File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("unix", name, flags)
        self._disk, self._path = disk, name.filename() if isinstance(name, apsw.URIFilename) else name
        if self._path and self._path not in disk._synced:
            size = self.xFileSize()
            disk._synced[self._path] = bytearray(self.xRead(size, 0) if size else b"")
        self._unsynced = disk._unsynced.setdefault(self._path, [])

    def xTruncate(self, size):
        super().xTruncate(size)
        self._unsynced.append((size, None))

    def xLock(self, level):
        try:
            super().xLock(level)
        except apsw.IOError:
            # A read-only connection tries this as it closes. SQLite ignores it; APSW would not.
            raise apsw.BusyError from None

    def xWrite(self, data, offset):
        if self._disk.full:
            raise apsw.FullError("database or disk is full")
        if self._disk.failing_writes:
            self._disk.failing_writes -= 1
            raise apsw.IOError("disk I/O error")
        super().xWrite(data, offset)
        self._unsynced.append((offset, bytes(data)))

    def xSync(self, flags):
        if self._disk.failing_syncs:
            self._disk.failing_syncs -= 1
            raise apsw.IOError("disk I/O error")
        self._disk.keep(self._path)

    def excepthook(self, *_):
        pass
