"""`lash-py export`: a session as a recording, or as another tool's transcript."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from lash_drivers.cli import _exits, _options, _stored
from lash_drivers.cli._terminal import warn, write_json_text
from lash_drivers.files._save import save_bytes
from lash_py.jsonio import dumps
from lash_py.wire.transcripts import FORMATS, Conversation, ProblemKind, export


def configure(parser: ArgumentParser) -> None:
    _options.add_session(parser)
    parser.add_argument("--format", choices=("recording", *FORMATS), default="recording")
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="a file, with gzip if it ends in .gz (default: print)"
    )
    parser.add_argument("--json", action="store_true", help="changes nothing: all are JSON")


def run(args: Namespace) -> int:
    _options.check_output(args.output, args.store)
    with _stored.reading(args.store) as store:
        recording = _stored.read_recording(store, args.session)
    if args.format == "recording":
        lines = recording.dump()
    else:
        conversation = Conversation.from_recording(recording)
        if any(problem.kind is ProblemKind.NO_RESULT for problem in conversation.problems):
            warn("the session is in mid-turn, so its last calls have no results")
        lines = iter([dumps(export(conversation, args.format)) + b"\n"])
    if args.output in (None, "-"):
        for line in lines:
            write_json_text(line.decode())
    else:
        save_bytes(lines, args.output)
    return _exits.OK
