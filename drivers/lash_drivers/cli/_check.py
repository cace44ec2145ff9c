"""`lash-py check`: name what a provider would refuse."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from lash_drivers.cli import _exits, _options
from lash_drivers.cli._inputs import Inputs, place_of
from lash_drivers.cli._terminal import counted, write_json
from lash_py import Recording
from lash_py.wire.transcripts import Conversation


def configure(parser: ArgumentParser) -> None:
    _options.add_files(parser)
    _options.add_json(parser)


def run(args: Namespace) -> int:
    problems: list[dict[str, Any]] = []
    conversations = damaged = held = 0
    with Inputs(args.files, format=args.format, quiet=args.json) as inputs:
        for file, found in inputs:
            each = Conversation.from_recording(found) if isinstance(found, Recording) else found
            conversations += 1
            damaged += bool(each.problems)
            if each.held_by_server:
                held += 1
                inputs.note_held(file, each)
            for problem in each.problems:
                inputs.say((f"{place_of(file, each)}: ", "bold"), str(problem))
                problems.append(
                    {
                        "file": file,
                        "place": each.place,
                        "position": problem.position,
                        "kind": problem.kind.value,
                        "call_id": problem.call_id,
                        "message": problem.text,
                    }
                )
        verdict = (f"{counted(len(problems), 'problem')} in {damaged:,}", "bold red")
        if conversations:
            inputs.say(
                f"Checked {counted(conversations, 'conversation')}: ",
                verdict if problems else ("no problems", "green"),
                f"; {held:,} held by the server." if held else ".",
            )
    if args.json:
        counts = {"conversations": conversations, "damaged": damaged, "held_by_server": held}
        write_json(counts | {"problems": problems, "errors": inputs.errors})
    return _exits.ERROR if inputs.errors else _exits.FOUND if problems else _exits.OK
