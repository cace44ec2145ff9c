"""Where a test's recorded sessions are kept."""

from __future__ import annotations

import re
import zlib
from pathlib import Path

import pytest

from lash_py import ConfigError


class Paths:
    """Gives each session of a test its own file, in `recordings/<module>/` beside the test."""

    def __init__(self, item: pytest.Item) -> None:
        self._folder = item.path.parent / "recordings" / item.path.stem
        self._test = item.nodeid.partition("::")[2].replace("::", ".") or item.name
        self._taken: list[str] = []

    def take(self, name: str | None) -> Path:
        if name is None:
            name = f"{self._test}.{len(self._taken) + 1}" if self._taken else self._test
        if name in self._taken:
            raise ConfigError(f"this test has a recorded session named {name!r} already")
        self._taken.append(name)
        plain = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:100].strip("-.")
        if plain != name:  # so that parameters such as `a/b` and `a b` do not share a file
            plain += f"-{zlib.crc32(ascii(name).encode()):08x}"
        return self._folder / f"{plain}.jsonl"
