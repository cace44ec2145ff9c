"""The revisions of the machine's rules, and the table of what each one changes.

What the machine says and does is part of what users have stored, because a journal is opened by
replaying it. So a session holds the number of the revision that it runs under, and the machine
keeps every earlier behaviour. Revision 1 is the first release.

No code chooses what to do by those numbers: it asks for a `Rule` by name.
"""

from __future__ import annotations

from enum import Enum, unique

from lash_py._errors import ProtocolError


@unique
class Rule(Enum):
    """A way in which the machine's behaviour differs from an earlier release's.

    A session runs under a numbered revision of the rules, so that what an earlier release stored
    still replays. `machine.follows(rule)` says whether a session has a rule. Each member has two
    attributes:

    - `since`: the revision that brought it in.
    - `change`: what it changes, in words.
    """

    RENAME_KEEPS_SETTINGS = (
        2,
        "When the session's agent is renamed, it keeps the changes to its tools, its remembered "
        "approvals and its count of turns. Before, they stayed with the old name.",
    )
    MENDS_ARGUMENTS = (
        2,
        "Arguments that can mean only one thing are mended, unless the tool is strict. Before, "
        "they got an error.",
    )
    SPEC_COUNTS_AFTER_TOOL = (
        2,
        "A spec counts its agent's `after_tool` hooks, so a replay can tell that one has been "
        "added or removed. Before, a spec said nothing of them.",
    )
    RETRY_AFTER_IS_SPREAD = (
        2,
        "A retry after a delay that a server or a tool asked for adds a growing, jittered extra. "
        "Before, it came exactly then.",
    )
    KEYS_OUTLAST_WAITING = (
        2,
        "A key whose result was `waiting` has a result only while the session waits, with today's "
        "questions. Sent again after that, it gets the next `Return`. Before, it kept the old "
        "one.",
    )
    REFUSALS_ARE_RETRIED = (
        2,
        "A refused request is tried again without files, thinking, optional fields or unanswered "
        "messages. Before, the turn failed.",
    )
    NO_ANSWER_IS_LIMITED = (
        2,
        "A turn whose reply reached its token limit before any answer is `limited`. Before, it "
        "was `completed`.",
    )
    FILTERED_CALLS_NEVER_RUN = (
        2,
        "Every call of a reply that ended in a refusal or at a content filter is denied. Before, "
        "the last was told that it was cut off, and the others ran.",
    )
    SUMMARIES_ARE_WHOLE = (
        2,
        "A summary that was cut off is asked for again, shorter, and never replaces the history. "
        "Before, it did.",
    )
    REPEATS_ARE_TOLD = (
        2,
        "A model that makes the same calls with the same results five times in a row gets a "
        "notice.",
    )
    TURNS_ARE_MARKED = (
        2,
        "The start of each of the root's turns is recorded, so that a rewind can go back to it.",
    )
    PROMPTS_NAME_THEIR_AUTHOR = (
        2,
        "The prompt of a hand-off or a delegation names the agent that gave it. Before, nothing "
        "told it from the user's.",
    )
    HAND_OFF_TAKES_HISTORY = (
        2,
        "`continue_as` takes `history`, which carries the conversation to the successor.",
    )
    NEAREST_TOOLS = (
        2,
        "The error for an unknown tool names the nearest ones.",
    )
    QUESTIONS_ARE_DATED = (
        2,
        "A question says when it was asked.",
    )
    ANSWERS_ARE_GUARDED = (
        2,
        "Where there is a `before_answer`, a result has only text and output that it has passed, "
        "however the turn ends. Before, it saw only the answers that would complete a turn.",
    )
    REFUSED_PROMPTS_ARE_MARKED = (
        2,
        "The result of a prompt that the hooks refused says so in `denied_by`.",
    )
    OUTPUTS_ARE_SETTLED = (
        2,
        "An output is stored as its type made it, and classes of a union that look alike are told "
        "apart by name. Before, each reading loaded the arguments anew, as the first class to fit.",
    )
    REPLY_IS_OUTPUT = (
        2,
        "A final reply that is the output's JSON is the output, as is prose where the output may "
        "be a string. Before, the model was told to call `finish`.",
    )
    CHANGES_ARE_ARCHIVED = (
        2,
        "The tools' state, and each spec and offer after the first, are recorded as what changed. "
        "Before, each was recorded whole, and the state in every checkpoint too.",
    )
    STATE_ERRORS_NAME_THE_KEY = (
        2,
        "The error for a value in `ctx.state` that JSON cannot hold names its key. Before, it "
        "blamed the result.",
    )
    CRASHES_ARE_NOTED = (
        2,
        "`Recovered` says whether the process had crashed. Before, nothing told a crash from a "
        "clean close.",
    )

    def __init__(self, since: int, change: str) -> None:
        self.since = since
        self.change = change

    def holds_under(self, rules: int) -> bool:
        """Say whether a revision has this rule, such as the one that a `RulesChanged` names."""
        return rules >= self.since


FIRST = 1
NEWEST = max(rule.since for rule in Rule)


def precedes(rules: int, other: int) -> bool:
    return rules < other


def known(rules: int) -> int:
    """Give back the number of a revision, or raise unless this lash-py can run under it."""
    if type(rules) is not int or rules < FIRST:
        raise ProtocolError(f"rules are numbered from {FIRST}, so {rules!r:.80} names none")
    if rules > NEWEST:
        raise ProtocolError(
            f"the session needs rules {rules}, and this lash-py knows up to {NEWEST}: "
            "upgrade lash-py"
        )
    return rules
