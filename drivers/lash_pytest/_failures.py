"""Finding a failing test's recordings, saving them, and naming them in its report."""

from __future__ import annotations

import re
import shlex
import tempfile
import traceback
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from lash_py import Recording

if TYPE_CHECKING:
    from lash_drivers.testing import Driver

DRIVERS = pytest.StashKey[list["Driver"]]()

_MOST = 20


def save_recordings(item: pytest.Item, error: BaseException, report: pytest.TestReport) -> None:
    lines: list[str] = []
    try:
        for label, recording in _find(item, error):
            if len(lines) == _MOST:
                lines.append(f"Only the first {_MOST} were saved.")
                break
            path = _folder(item.config) / _file_name(item, report.when, len(lines) + 1)
            with path.open("wb") as file:
                file.writelines(recording.dump())
            report.user_properties.append(("lash_recording", str(path)))
            lines.append(f"{label}: lash-py view {shlex.quote(str(path))}")
    except Exception as problem:  # the test's own failure must still be reported
        lines.append(f"A recording could not be saved: {problem!r}")
    if lines and hasattr(report.longrepr, "addsection"):  # this shows whatever is captured
        report.longrepr.addsection("lash-py recordings", "\n".join(lines))  # type: ignore[union-attr]
    elif lines:
        report.sections.append(("lash-py recordings", "\n".join(lines)))


def _find(item: pytest.Item, error: BaseException) -> Iterator[tuple[str, Recording]]:
    """Look in the exceptions, or else the test's variables, and in the fixtures' stores."""
    found = [(type(each).__name__, getattr(each, "recording", None)) for each in _causes(error)]
    if not any(isinstance(value, Recording) for _, value in found):
        found = [
            (name, value.recording if _is_simulation(value) else value)
            for frame, _ in traceback.walk_tb(error.__traceback__)
            if Path(frame.f_code.co_filename) == item.path
            for name, value in frame.f_locals.items()
            if name.isidentifier()
        ]
    yield from {id(v): (name, v) for name, v in found if isinstance(v, Recording)}.values()
    for driver in item.stash.get(DRIVERS, []):
        for session_id, recording in driver.recordings():
            yield f"session {session_id!r}", recording


def _is_simulation(value: Any) -> bool:
    kind = type(value)  # by name, so that a test of the machine alone does not load the drivers
    return kind.__name__ == "Simulation" and kind.__module__.startswith("lash_drivers.")


def _causes(error: BaseException) -> list[BaseException]:
    errors = [error]
    for each in errors:
        inner = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for other in each.__cause__, each.__context__, *inner:
            if other is not None and all(other is not seen for seen in errors):
                errors.append(other)
    return errors


def _folder(config: pytest.Config) -> Path:
    if given := config.getoption("--lash-failures"):
        folder: Path = config.invocation_params.dir / given
    elif factory := getattr(config, "_tmp_path_factory", None):  # a hook has no fixtures
        folder = factory.getbasetemp() / "lash-py"
    else:
        folder = Path(tempfile.mkdtemp(prefix="lash-py-"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _file_name(item: pytest.Item, phase: str, number: int) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", item.name)[:80].strip("-")
    return f"{name}-{zlib.crc32(ascii((item.nodeid, phase)).encode()):08x}-{number}.jsonl"
