"""A small coding agent for the current folder. It asks before it writes or runs anything.

    cd your-project
    LASH_MODEL=openai:gpt-5 lash-py run path/to/coding_agent.py "Why does the build fail?"

The file tools stay inside the folder. The shell is no sandbox: a command that you approve can
do whatever you can.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from lash_drivers import Agent, ToolContext, tool
from lash_py import Policy, ToolError

INSTRUCTIONS = """\
You are a careful programmer, working in one folder. Paths are relative to it. Read code before
you change it, make the smallest change that does the job, and run the tests afterwards. The
user approves each edit and command; if one is refused, do not look for another way to do it."""

SKIPPED = {".git", ".hg", ".venv", "__pycache__", "node_modules"}
MAX_FILE_BYTES = 5_000_000
MAX_OUTPUT_BYTES = 40_000
MAX_HITS = 200

Positive = Annotated[int, Meta(ge=1)]


class Workspace:
    """Tools for the files under one folder."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).resolve(strict=True)

    @tool(repeatable=True)
    def read(self, path: str, start: Positive = 1, lines: Positive = 400) -> str:
        """Read a text file, with line numbers, or list a folder.

        Args:
            path: The file or folder; "." is the top folder.
            start: The number of the first line to give.
            lines: How many lines to give at most.
        """
        target = self._inside(path)
        if target.is_dir():
            rows = sorted(each.name + "/" * each.is_dir() for each in target.iterdir())
        else:
            rows = [f"{n}\t{line}" for n, line in enumerate(_lines(self._text(target)), 1)]
        shown = rows[start - 1 : start - 1 + lines]
        if len(shown) < len(rows):
            shown.append(f"[{len(shown)} of {len(rows)} lines]")
        return "\n".join(shown) or "[empty]"

    @tool(repeatable=True, timeout=60)
    def search(self, ctx: ToolContext[Any], text: str, path: str = ".", glob: str = "*") -> str:
        """Find the lines that contain some text, in upper or lower case.

        Args:
            text: The text itself, not a pattern.
            path: The file or folder to look in.
            glob: Which file names to look at, such as "*.py".
        """
        hits, wanted = [], text.casefold()
        for file in self._files(self._inside(path)):
            if ctx.cancelled:
                break
            name = file.relative_to(self.root).as_posix()
            if not (fnmatch(file.name, glob) or fnmatch(name, glob)):
                continue
            with contextlib.suppress(ToolError):  # binary, too large, or a link that leads out
                for n, line in enumerate(_lines(self._text(self._inside(name))), 1):
                    if wanted in line.casefold():
                        hits.append(f"{name}:{n}: {line.strip()[:200]}")
            if len(hits) > MAX_HITS:
                return "\n".join([*hits[:MAX_HITS], "[more were found: narrow the search]"])
        return "\n".join(hits) or "[nothing found]"

    @tool(serial=True)
    def edit(self, path: str, old: str, new: str) -> str:
        """Replace one piece of a file, or create a file.

        Args:
            path: The file.
            old: Text that occurs exactly once in the file. Empty, to create the file.
            new: The text to put in its place.
        """
        target = self._inside(path)
        text = self._text(target) if old or target.exists() else ""
        if text and not old:
            raise ToolError(f"{path} exists: give the text to replace.")
        if "\r\n" in text and "\n" not in text.replace("\r\n", ""):
            old, new = (re.sub(r"\r?\n", "\r\n", each) for each in (old, new))
        if (first := text.find(old)) < 0:
            raise ToolError(f"That text is not in {path}. Read the file again.")
        if first != text.rfind(old):
            raise ToolError(f"That text is in {path} more than once. Add the lines around it.")
        _write(target, text.replace(old, new, 1).encode())
        return f"Wrote {path}."

    @tool(serial=True, timeout=600)
    def shell(self, ctx: ToolContext[Any], command: str) -> str:
        """Run a shell command in the top folder, and give its output and exit status."""
        # A file, not a pipe: a process left in the background would hold a pipe open.
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                command,
                shell=True,
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            ctx.on_cancel(lambda: _kill(process))
            status = process.wait()
            cut = output.seek(max(0, output.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
            text = output.read(MAX_OUTPUT_BYTES).decode(errors="replace")
        return f"[{cut} bytes cut]\n" * bool(cut) + f"{text}[exit status {status}]"

    def _inside(self, path: str) -> Path:
        """Resolve a path, links included, and refuse one that ends up outside the folder."""
        try:
            target = (self.root / path).resolve()
            # At a loop of links, resolving stops early and leaves later links as they are.
            settled = target.resolve() == target
        except (OSError, RuntimeError, ValueError):
            raise ToolError(f"{path!r} is not a usable path.") from None
        if not (settled and target.is_relative_to(self.root)):
            raise ToolError(f"{path} is outside the folder.")
        return target

    def _text(self, file: Path) -> str:
        name = file.relative_to(self.root).as_posix()
        try:
            if not file.is_file():
                raise ToolError(f"There is no file {name}.")
            if file.stat().st_size > MAX_FILE_BYTES:
                raise ToolError(f"{name} is too large to read.")
            return file.read_bytes().decode()
        except UnicodeDecodeError:
            raise ToolError(f"{name} is not UTF-8 text.") from None
        except OSError as error:
            raise ToolError(f"{name} cannot be read: {error.strerror}.") from None

    def _files(self, top: Path) -> Iterator[Path]:
        if not top.exists():
            raise ToolError(f"There is no {top.relative_to(self.root).as_posix()}.")
        if top.is_file():
            yield top
        for folder, folders, files in os.walk(top):
            folders[:] = sorted(set(folders) - SKIPPED)
            yield from (Path(folder, name) for name in sorted(files))


def _lines(text: str) -> list[str]:
    """Split as editors do. `splitlines` also breaks at form feeds and the like."""
    return re.split(r"\r?\n", re.sub(r"\r?\n\Z", "", text)) if text else []


def _write(file: Path, data: bytes) -> None:
    """Replace a file in one step, so that a failure leaves the old one whole."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(data)
        if file.exists():
            shutil.copymode(file, draft)
        draft.replace(file)


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is not None:
        return
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def coding_agent(model: Any, root: str | Path) -> Agent[Any]:
    """Make the agent for a folder. Any tool that is not known to only read needs approval."""
    files = Workspace(root)
    return Agent(
        model,
        name="coder",
        instructions=INSTRUCTIONS,
        tools=[files.read, files.search, files.edit, files.shell],
        policy=Policy(allow=["read", "search"], default="ask"),
    )


agent = coding_agent(os.environ.get("LASH_MODEL", "openai:gpt-5"), Path.cwd())
