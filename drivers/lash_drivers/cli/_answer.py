"""`lash-py answer`: answer an open question, from any process and with no agent."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from typing import Any

from lash_drivers import StoredSession
from lash_drivers._stored.answers import check_fits, dated, has_expired, marked
from lash_drivers._stored.session import will_count
from lash_drivers.cli import _asking, _exits, _options, _post, _stored
from lash_drivers.cli._terminal import say
from lash_py import Approve, ConfigError, FormatError, Question, QuestionKind, Refuse
from lash_py.events import Answered
from lash_py.jsonio import loads

_WORDS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_CLOSED = "question {} has been answered or withdrawn"


def configure(parser: ArgumentParser) -> None:
    _options.add_session(parser)
    parser.add_argument("question", metavar="QUESTION", help="its id, which `show` gives")
    parser.add_argument(
        "value", nargs="?", metavar="VALUE", help="yes or no, or an external tool's result"
    )
    parser.add_argument("--arguments", metavar="JSON", help="with yes: run the call with these")
    parser.add_argument("--remember", action="store_true", help="with yes: always allow this tool")
    parser.add_argument(
        "--exact", action="store_true", help="with --remember: only these arguments"
    )
    parser.add_argument("--by", default="", metavar="NAME", help="record who gave the answer")
    parser.add_argument(
        "--refuse", metavar="REASON", help="refuse the call, and tell the model why"
    )


def run(args: Namespace) -> int:
    with _stored.writing(args.store) as store:
        machine, _ = _stored.foresee(store, args.session)
        question = next((each for each in machine.questions if each.id == args.question), None)
        if question is None:
            machine.validate(Answered(args.question, False))  # says so if it was never asked
            raise ConfigError(_CLOSED.format(args.question))
        event = marked(Answered(question.id, _value(question, args), by=args.by), machine)
        check_fits([question], event)
        event = dated([question], event, now := time.time())
        if has_expired([question], event, now):
            raise ConfigError(f"question {question.id} has expired, so its call is denied")
        reader = StoredSession(store, args.session)
        committed = _post.deliver(store, args.session, event)
        if event.nonce and not will_count(reader, event):
            raise ConfigError(_CLOSED.format(args.question))
    if committed:
        say(f"Answered {question.id}.")
    else:
        _post.say_posted("The answer", args.session, args.store)
    return _exits.OK


def _value(question: Question, args: Namespace) -> Any:
    is_detailed = args.arguments is not None or args.remember
    word = _WORDS.get((args.value or "").strip().lower())
    if is_detailed and not (question.kind is QuestionKind.APPROVAL and word):
        raise ConfigError("--arguments and --remember go only with yes to an approval")
    if args.exact and not args.remember:
        raise ConfigError("--exact goes only with --remember")
    if args.refuse is not None:
        if args.value is not None and word is not False:
            raise ConfigError("give either an answer or --refuse")
        return False if question.kind is QuestionKind.RECOVERY else Refuse(args.refuse)
    if question.kind is QuestionKind.EXTERNAL:
        if args.value is None:
            raise ConfigError(f"question {question.id} takes the call's result, or --refuse")
        return _asking.result_in(args.value, question)
    if word is None:
        raise ConfigError(f"question {question.id} takes yes or no")
    if not is_detailed:
        return word
    return Approve(arguments=_arguments(args.arguments), remember=args.remember, exact=args.exact)


def _arguments(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        value = loads(text)
    except FormatError as error:
        raise ConfigError(f"--arguments: {error}") from None
    if not isinstance(value, dict):
        raise ConfigError("--arguments must be a JSON object")
    return value
