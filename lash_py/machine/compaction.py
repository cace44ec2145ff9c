"""Replacing a run's older history with a summary.

The older messages go to the model as plain text, a piece at a time, each with the summary so far.
Nothing changes until the last piece has been summarised.
"""

from __future__ import annotations

from lash_py._archive.omissions import without_text
from lash_py._archive.records import Compacted
from lash_py._values.history import History
from lash_py._values.messages import (
    AssistantMessage,
    Attachment,
    Finish,
    Message,
    Notice,
    NoticeKind,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserMessage,
)
from lash_py._values.model import ModelError, ModelErrorKind, ModelRequest, Purpose
from lash_py._values.rules import Rule
from lash_py._values.session import Retrying, TurnResult, TurnStatus
from lash_py.effects import CallModel
from lash_py.machine import (
    callers,
    goals,
    guards,
    holding,
    offers,
    refusals,
    results,
    retries,
    revisions,
    spending,
    tasks,
    words,
)
from lash_py.machine.records import Holder, Run, Summary, Turn
from lash_py.machine.state import State

CHARS_PER_TOKEN = 4
ATTACHMENT_CHARS = 6000
MIN_ROOM = 1000
MAX_OVERFLOWS = 2
MAX_CUT_OFF = 2
MIN_WORDS = 50
_NO_SUMMARY = Finish.REFUSAL, Finish.CONTENT_FILTER, Finish.MALFORMED


def _size(message: Message) -> int:
    """Estimate a message's weight in a request, in characters."""
    if isinstance(message, Notice):
        return len(message.text) + 16
    size = 16
    for part in message.parts:
        match part:
            case Text() | Thinking():
                size += len(part.text)
            case ToolCall():
                size += len(part.name) + len(part.arguments)
            case Attachment():
                size += ATTACHMENT_CHARS
            case _:
                size += len(part.data)
    return size


def is_due(s: State, run: Run, turn: Turn) -> bool:
    """Say whether the host has asked for a compaction, or the window has passed its threshold."""
    if run.compact_for is not None:
        return True
    threshold = s.agents[run.agent_id].compaction.threshold
    if threshold is None or turn.threshold_off or turn.compacted_at == turn.replies:
        return False
    messages = s.archive.window(run.id).messages
    run.tokens += sum(map(_size, messages[run.measured :])) // CHARS_PER_TOKEN
    run.measured = len(messages)
    return run.tokens > threshold


def start(s: State, run: Run, *, overflows: int = 0) -> bool:
    """Begin a compaction, unless there is nothing to summarise."""
    settings = s.agents[run.agent_id].compaction
    messages = s.archive.window(run.id).messages
    sizes = [_size(message) for message in messages]
    keep = min(settings.keep_tokens * CHARS_PER_TOKEN, sum(sizes) // 2)
    cut = _cut(messages, sizes, keep) if overflows < MAX_OVERFLOWS else 0
    if overflows and not cut:
        cut = _deepest_cut(messages)
    keys, run.compact_for = run.compact_for or [], None
    if run.turn is not None:
        run.turn.compacted_at = run.turn.replies
    if not cut:
        callers.release_aside(s, keys, TurnResult(TurnStatus.COMPLETED))
        return False
    room = 2 * sum(sizes)
    if overflows:
        room = sum(sizes) // 2
    elif settings.threshold is not None:
        room = settings.threshold * CHARS_PER_TOKEN
    run.summary = Summary(cut, max(room, MIN_ROOM), keys=keys, overflow=bool(overflows))
    return True


def _cut(messages: list[Message], sizes: list[int], keep: int) -> int:
    """Count the messages to summarise, so that about `keep` characters stay; 0 if none can be."""
    cut = len(messages)
    # What the model has yet to answer stays: prompts and notices, or else the last exchange.
    while cut and isinstance(messages[cut - 1], UserMessage | Notice):
        cut -= 1
    if cut == len(messages) and cut and isinstance(messages[-1], ToolResult):
        while isinstance(messages[cut - 1], ToolResult):
            cut -= 1
        cut -= 1
    kept = sum(sizes[cut:])
    for index in range(cut - 1, 0, -1):
        kept += sizes[index]
        if kept > keep:
            break
        if not isinstance(messages[index], ToolResult):
            cut = index
    return _if_worthwhile(messages, cut)


def _deepest_cut(messages: list[Message]) -> int:
    """Spare only the latest prompt, so that an earlier one that cannot fit fails no later turn."""
    cut = len(messages)
    while cut and isinstance(messages[cut - 1], Notice):
        cut -= 1
    unanswered = cut and isinstance(messages[cut - 1], UserMessage)
    return _if_worthwhile(messages, cut - 1 if unanswered else len(messages))


def _if_worthwhile(messages: list[Message], cut: int) -> int:
    first = messages[0] if messages else None
    only_summary = cut == 1 and isinstance(first, Notice) and first.kind is NoticeKind.SUMMARY
    return 0 if only_summary else cut


def _render(message: Message) -> str:
    if isinstance(message, Notice):
        return f"[notice] {message.text}"
    if isinstance(message, AssistantMessage):
        calls = [f"[agent calls {call.name}] {call.arguments}" for call in message.calls]
        return "\n".join([f"[agent] {message.text}"] * bool(message.text) + calls)
    label = "user"
    if isinstance(message, ToolResult):
        label = f"{message.error or 'result'} from {message.name}"
    files = [
        f" [attached: {part.name or part.media_type}]"
        for part in message.parts
        if isinstance(part, Attachment)
    ]
    return f"[{label}] {message.text}{''.join(files)}"


def _line(run: Run, messages: list[Message], position: int) -> str:
    message = messages[position]
    return _render(without_text(message) if refusals.refused_text(run, position) else message)


def request_piece(s: State, run: Run, summary: Summary) -> None:
    messages = s.archive.window(run.id).messages
    so_far = results.clip(summary.text, summary.room // 2)
    room = summary.room - len(so_far)
    lines = [results.clip(_line(run, messages, summary.position), room)]
    room -= len(lines[0])
    for index in range(summary.position + 1, summary.cut):
        line = _line(run, messages, index)
        if (room := room - len(line) - 1) < 0:
            break
        lines.append(line)
    summary.upto = summary.position + len(lines)
    text = words.SUMMARY_SO_FAR.format(summary=so_far) if so_far else ""
    instructions = s.agents[run.agent_id].compaction.prompt or words.SUMMARISE
    if summary.words:
        instructions += words.SHORTER.format(words=summary.words)
    request = revisions.aside(
        s,
        run,
        summary.attempts,
        Purpose.COMPACTION,
        instructions=instructions,
        messages=History([UserMessage(text + words.CONVERSATION.format(text="\n".join(lines)))]),
        bare=refusals.planned(s, run, summary.attempts).bare,
    )
    summary.effect = revisions.send_aside(s, run, request, Holder.SUMMARY)


def on_checked(s: State, run: Run, summary: Summary, outcome: ModelRequest | str) -> None:
    if isinstance(outcome, str):
        s.wake(run)
        give_up(s, run, summary, ModelError(ModelErrorKind.INVALID_REQUEST, outcome))
    else:
        summary.effect = s.start(CallModel(s.next_id(), outcome), Holder.SUMMARY, run.id)


def on_replied(s: State, run: Run, summary: Summary, message: AssistantMessage) -> None:
    summary.effect = summary.crashes = 0
    s.wake(run)
    model = message.model or retries.model_name(s, run.agent_id, summary.attempts.model)
    if usage := spending.count(s, run, Purpose.COMPACTION.value, model, message.usage):
        summary.usage += usage
    refusals.accept(s, summary.attempts)
    is_whole = message.finish is Finish.STOP or not s.follows(Rule.SUMMARIES_ARE_WHOLE)
    if not is_whole and message.finish not in _NO_SUMMARY:
        _on_cut_off(s, run, summary, message.text)
        return
    if not message.text.strip() or message.finish in _NO_SUMMARY:
        give_up(s, run, summary, ModelError(ModelErrorKind.SERVER, "the model wrote no summary"))
        return
    summary.text, summary.position = message.text, summary.upto
    summary.attempts.total = summary.attempts.with_model = 1
    if summary.position < summary.cut:
        return
    notice = Notice(words.SUMMARY.format(summary=summary.text), kind=NoticeKind.SUMMARY)
    s.archive.add(Compacted(run.id, summary.cut, notice))
    s.publish(run, holding.notice_as_shown(s, run, notice))
    offers.renew(s, [run])
    refusals.follow_compaction(run, summary.cut)
    run.summary, run.offer, run.tokens, run.measured = None, -1, 0, 0
    if not run.task_id:
        goals.restate(s)
    tasks.restate(s, run)
    done = TurnResult(TurnStatus.COMPLETED, text=summary.text, usage=summary.usage)
    callers.release_aside(s, summary.keys, done)


def _on_cut_off(s: State, run: Run, summary: Summary, stump: str) -> None:
    """Ask for a summary of half the length that fitted."""
    error = ModelError(ModelErrorKind.SERVER, "the summary was cut off before its end")
    if summary.cut_off >= MAX_CUT_OFF:
        give_up(s, run, summary, error)
        return
    summary.cut_off += 1
    summary.words = max(len(stump.split()) // 2, MIN_WORDS)
    s.publish(run, Retrying(error, attempt=summary.attempts.total, delay=0.0))
    summary.attempts.total += 1


def on_failed(s: State, run: Run, summary: Summary, error: ModelError) -> None:
    summary.effect = summary.crashes = 0
    s.wake(run)
    if error.kind is ModelErrorKind.OVERFLOW and summary.room > MIN_ROOM:
        summary.room = max(summary.room // 2, MIN_ROOM)
        summary.attempts.total += 1
    elif (delay := retries.after_model_error(s, run, summary.attempts, error)) is None:
        if not refusals.climb(s, run, summary.attempts, error, ()):  # the request is only text
            give_up(s, run, summary, error)
    elif delay:
        summary.effect = s.start_timer(delay, Holder.SUMMARY, run.id)


def give_up(s: State, run: Run, summary: Summary, error: ModelError) -> None:
    run.summary = None
    reason = f"the history could not be summarised ({error})"
    failed = TurnResult(TurnStatus.FAILED, usage=summary.usage, reason=reason, error=error)
    callers.release_aside(s, summary.keys, failed)
    if run.turn is None:
        return
    run.turn.threshold_off = True
    if summary.overflow:
        reason = f"the request overflows the model's context, and {reason}"
        guards.end_once_checked(s, run, TurnStatus.FAILED, reason=reason, error=error)
