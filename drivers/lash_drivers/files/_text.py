"""From a file's bytes to its lines, whatever the compression, encoding and line endings."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from lash_py import FormatError

_CHUNK = 1 << 16
_UNDECODED = re.compile("[\udc80-\udcff]")
_OTHER_KINDS = {
    b"SQLite format 3": "a SQLite file; `lash-py export SESSION --store FILE` gives a recording",
    b"PK\x03\x04": "a zip archive: unpack it first",
    b"BZh": "compressed with bzip2: unpack it first",
    b"\xfd7zXZ": "compressed with xz: unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it first",
}


class CutShort(FormatError):
    """The file ends in the middle of something, as it does when its writer dies."""


class _Previewed(io.RawIOBase):
    """A stream whose first bytes can be looked at, even if it is a pipe."""

    def __init__(self, source: Any, on_read: Callable[[int], None] | None = None) -> None:
        self._source = source
        self._on_read = on_read
        self.head: bytes = source.read(16)
        self._unread = self.head

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread[: len(buffer)] or self._source.read1(len(buffer))
        self._unread = self._unread[len(data) :]
        buffer[: len(data)] = data
        if self._on_read is not None:
            self._on_read(len(data))
        return len(data)


def read_lines(
    source: IO[bytes], limit: int, on_read: Callable[[int], None] | None
) -> Iterator[tuple[int, str]]:
    """Yield each line with its number. One of over `limit` characters is cut just past that."""
    number = 1
    try:
        text = _decoded(source, on_read)
        is_utf8 = text.encoding.startswith("utf-8")
        while line := text.readline(limit + 1):
            if is_utf8 and not line.isascii() and (bad := _UNDECODED.search(line)):
                if not line.endswith("\n") and bad.start() >= len(line) - 3:
                    raise CutShort(f"line {number}: the file ends inside a character")
                raise FormatError(
                    f"line {number}: byte 0x{ord(bad[0]) - 0xDC00:02x} at column {bad.end()} is "
                    "not UTF-8: save the file as UTF-8 or UTF-16"
                )
            # Files that were joined have a BOM each, and `copy` on Windows adds a Ctrl-Z.
            yield number, line.lstrip("\ufeff").removesuffix("\x1a")
            number += 1
    except EOFError:
        raise CutShort(f"line {number}: the gzip data ends too soon") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FormatError(f"line {number}: the gzip data is damaged ({error})") from None
    except UnicodeDecodeError as error:
        kind = CutShort if error.reason == "truncated data" else FormatError
        raise kind(f"line {number}: not valid {error.encoding} ({error.reason})") from None


def _decoded(source: IO[bytes], on_read: Callable[[int], None] | None) -> io.TextIOWrapper[Any]:
    raw = _Previewed(source, on_read)
    if raw.head.startswith(b"\x1f\x8b"):
        raw = _Previewed(gzip.GzipFile(fileobj=io.BufferedReader(raw, _CHUNK)))
    for magic, what in _OTHER_KINDS.items():
        if raw.head.startswith(magic):
            raise FormatError(f"this is {what}")
    encoding = json.detect_encoding(raw.head)
    # A strict decoder fails a whole chunk at once, which would lose the line's number.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
    return io.TextIOWrapper(io.BufferedReader(raw, _CHUNK), encoding=encoding, errors=errors)
