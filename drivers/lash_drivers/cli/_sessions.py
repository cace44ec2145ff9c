"""`lash-py sessions`: list a store."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from typing import Any

from rich.table import Table

from lash_drivers.cli import _display, _exits, _options, _stored
from lash_drivers.cli._terminal import one_line, say, show, styled, write_json
from lash_drivers.stores import SessionInfo, SessionStatus, Store
from lash_py import FormatError
from lash_py.jsonio import dumps_text, loads

_PAGE = 500


def configure(parser: ArgumentParser) -> None:
    _options.add_store(parser)
    parser.add_argument("--status", choices=[each.value for each in SessionStatus])
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        type=_condition,
        metavar="KEY=VALUE",
        help="only sessions with this metadata; VALUE is JSON, or else text",
    )
    _options.add_json(parser)


def run(args: Namespace) -> int:
    with _stored.reading(args.store) as store:
        sessions = list(_matching(store, args))
    if args.json:
        write_json([_stored.describe(info) for info in sessions])
    elif not sessions:
        say("No sessions.")
    else:
        show(_table(sessions))
    return _exits.OK


def _condition(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    try:
        return key, loads(value)
    except FormatError:
        return key, value


def _matching(store: Store, args: Namespace) -> Iterator[SessionInfo]:
    after, metadata = None, dict(args.where) or None
    while page := store.sessions(metadata=metadata, status=args.status, after=after, limit=_PAGE):
        yield from page
        after = page[-1].id


def _table(sessions: list[SessionInfo]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("session", overflow="fold")
    table.add_column("status", no_wrap=True)
    table.add_column("events", justify="right", no_wrap=True)
    table.add_column("updated", no_wrap=True)
    table.add_column("metadata", style="dim", overflow="fold")
    for info in sessions:
        table.add_row(
            styled(info.id.replace("\n", "\\n")),
            styled(_display.status(info.status)),
            f"{info.head:,}",
            _display.when(info.updated_at),
            styled(one_line(dumps_text(info.metadata), 60) if info.metadata else ""),
        )
    return table
