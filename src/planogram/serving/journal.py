"""The decision log's writer."""

import os
import secrets
import threading
import time
from io import FileIO
from pathlib import Path

import msgspec

from planogram.errors import InputError
from planogram.logs.events import SUFFIX, Event

ROTATE_BYTES = 256 << 20
ROTATE_SECONDS = 3600


class Journal:
    """Appends events to files that no other writer touches."""

    def __init__(self, folder: str | Path, rotate_bytes: int = ROTATE_BYTES) -> None:
        self._folder = Path(folder)
        self._rotate_bytes = rotate_bytes
        self._lock = threading.Lock()
        self._file: FileIO | None = None
        self._room = 0
        self._closes = 0.0
        self._unsynced = False
        try:
            self._open()
        except OSError as error:
            raise InputError(
                f"Cannot write the decision log in {folder}: {error.strerror}. "
                "Choose another folder."
            ) from error

    def write(self, event: Event | bytes) -> None:
        """Hand the event to the kernel, which keeps it even if this process is then killed."""
        line = (event if isinstance(event, bytes) else msgspec.json.encode(event)) + b"\n"
        with self._lock:
            file = self._file
            if file is None or self._room <= 0 or time.monotonic() > self._closes:
                file = self._open()
            room, self._room = self._room, 0  # if the write fails, its torn line ends the file
            if file.write(line) != len(line):
                raise OSError(f"No space left for {file.name}")
            self._room = room - len(line)
            self._unsynced = True

    def sync(self) -> None:
        """Put what was written on the disk, without holding up writers."""
        with self._lock:
            if self._file is None or not self._unsynced:
                return
            descriptor = os.dup(self._file.fileno())
            self._unsynced = False
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def close(self) -> None:
        with self._lock:
            self._close()

    def _open(self) -> FileIO:
        self._close()
        self._folder.mkdir(parents=True, exist_ok=True)
        name = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(6)}{SUFFIX}"
        self._file = FileIO(self._folder / name, "x")
        self._room = self._rotate_bytes
        self._closes = time.monotonic() + ROTATE_SECONDS
        return self._file

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with file:
                os.fsync(file.fileno())
