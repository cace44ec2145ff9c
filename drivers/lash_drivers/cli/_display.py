"""How messages, questions, tasks and goals look in the terminal."""

from __future__ import annotations

import shlex
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, assert_never

from lash_drivers.cli._terminal import Piece, can_draw, counted, one_line, say
from lash_py import (
    AssistantMessage,
    Attachment,
    FormatError,
    Goal,
    Message,
    Notice,
    Opaque,
    Part,
    Question,
    QuestionKind,
    Task,
    TaskStatus,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    TurnResult,
    Usage,
    UserMessage,
)
from lash_py.jsonio import dumps_text

_RECAP_TURNS, _RECAP_MESSAGES = 3, 40
_LABEL = 10
MARGIN = " " * _LABEL
_BAR = 30
_STYLES = {
    "green": ("completed", "complete", "idle"),
    "cyan": ("running", "active", "working"),
    "red": ("failed", "blocked"),
}


def status(word: str) -> Piece:
    return str(word), next((style for style, words in _STYLES.items() if word in words), "yellow")


def label(word: str, style: str = "") -> Piece:
    return f"{word:<{_LABEL - 1}} ", f"bold {style}"


def indent(text: str) -> str:
    """Keep recorded lines out of the labels' column, where they could pass for messages."""
    return text.replace("\n", "\n" + MARGIN)


def when(time: float) -> str:
    try:
        return datetime.fromtimestamp(time).strftime("%Y-%m-%d %H:%M:%S")
    except (OverflowError, OSError, ValueError):  # a driver of one's own can use any clock
        return f"{time:g}"


def tokens(usage: Usage) -> str:
    cost = "" if usage.cost is None else f", {dollars(usage.cost)}"
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out{cost}"


def dollars(amount: Decimal | None) -> str:
    """Write an amount to the cent, or to a millionth of a dollar where it is that fine."""
    if amount is None:
        return "?"
    whole, _, fraction = f"{amount:,.6f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def content(parts: Iterable[Part]) -> str:
    """Give the text of some parts, with a mark for each that is not text."""
    shown = ""
    for part in parts:
        match part:
            case Text():
                shown += part.text
            case Attachment():
                name = part.name or part.sha256[:12]
                shown += f" [{name}: {part.media_type}, {counted(part.size, 'byte')}]"
            case Opaque():
                shown += f" [{one_line(part.data, 80)}]"
    return shown.strip()


def _under_script(item: ToolCall | ToolResult) -> str:
    return "script > " if item.script_id else ""


def call_line(call: ToolCall, *, full: bool = False) -> list[Piece]:
    arguments = indent(call.arguments) if full else one_line(call.arguments)
    name = _under_script(call) + one_line(call.name)
    return [label("call", "magenta"), (name, "bold"), " ", arguments]


def message_lines(message: Message, *, full: bool = False) -> list[list[Piece]]:
    """Give a message's lines. Unless `full`, thinking, arguments and results get one line each."""
    fit = indent if full else one_line
    match message:
        case UserMessage() if message.author:
            author = f"from {one_line(message.author)}: ", "dim"
            return [[label("prompt", "cyan"), author, indent(content(message.parts))]]
        case UserMessage():
            return [[label("user", "cyan"), indent(content(message.parts))]]
        case Notice():
            return [[label("notice", "yellow"), (fit(message.text), "dim")]]
        case ToolResult(error=error):
            head = label("error", "red") if error else label("result", "magenta")
            name = (
                _under_script(message) + one_line(message.name) + (f" ({error})" if error else "")
            )
            return [[head, f"{name}: ", (fit(content(message.parts)) or "(empty)", "dim")]]
        case AssistantMessage():
            thought = "\n".join(each.text for each in message.parts if isinstance(each, Thinking))
            lines: list[list[Piece]] = []
            if thought.strip():
                lines.append([label("thinking", "dim"), (fit(thought), "dim italic")])
            if text := content(message.parts):
                lines.append([label("assistant", "green"), indent(text)])
            return lines + [call_line(call, full=full) for call in message.calls]
        case _:
            assert_never(message)


def say_question(question: Question) -> None:
    """Print a question with the whole of its call: nobody should approve what they cannot see."""
    head = label("question", "yellow"), (f"{question.id} ", "bold")
    say(*head, indent(question.text))
    if question.call is not None:
        for line in _whole_call(question.call):
            say(label(""), *line)
    if question.expires_at is not None:
        say(label(""), (f"expires {_utc(question.expires_at)}", "dim"))


def _whole_call(call: ToolCall) -> list[list[Piece]]:
    """Give a call on one line, unless it has text of several: then each argument gets its own."""
    try:
        arguments = list(_leaves("", call.parse()))
    except (FormatError, RecursionError):
        arguments = []
    if not any(isinstance(value, str) and "\n" in value for _, value in arguments):
        return [call_line(call, full=True)[1:]]
    # The bar tells a text's own lines from anything that it might pass itself off as.
    bar = "  │ " if can_draw() else "  | "
    lines: list[list[Piece]] = [[(one_line(call.name), "bold")]]
    for name, value in arguments:
        if isinstance(value, str) and "\n" in value:
            lines.append([f"{name}:"])
            lines += [[(bar, "dim"), each] for each in value.split("\n")]
        else:
            lines.append([f"{name}: {dumps_text(value)}"])
    return lines


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the values in some JSON with their paths, going only into what holds a line's end."""
    if isinstance(value, dict) and (not path or "\\n" in dumps_text(value)):
        for key, each in value.items():
            name = key if key.isidentifier() else dumps_text(key)
            yield from _leaves(f"{path}.{name}" if path else name, each)
    elif isinstance(value, list) and "\\n" in dumps_text(value):
        for index, each in enumerate(value):
            yield from _leaves(f"{path}[{index}]", each)
    else:
        yield path, value


def say_last_turns(messages: Sequence[Message], *, full: bool) -> None:
    """Print the end of a conversation, from one of its last prompts if that is near enough."""
    first = max(0, len(messages) - _RECAP_MESSAGES)
    prompts = [at for at in range(first, len(messages)) if isinstance(messages[at], UserMessage)]
    first = prompts[-_RECAP_TURNS:][0] if prompts else first
    if first:
        say((f"{MARGIN}({counted(first, 'earlier message')})", "dim"))
    for message in messages[first:]:
        for line in message_lines(message, full=full):
            say(*line)


def command(name: str, *words: str, store: str) -> str:
    """Write a command for the user to run. A server's URL may hold a password, and is left out."""
    return shlex.join(["lash-py", name, *words, "--store", "URL" if "://" in store else store])


def how_to_answer(question: Question, session_id: str, store: str) -> str:
    value = "RESULT" if question.kind is QuestionKind.EXTERNAL else "yes"
    return command("answer", session_id, question.id, value, store=store)


def _utc(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(max(moment, 0)))


def ending(result: TurnResult[Any]) -> list[Piece]:
    return [status(result.status), f": {indent(result.reason)}" if result.reason else ""]


def say_daemons(tasks: Iterable[Task], hint: str = "", *, stderr: bool = False) -> None:
    """Name the tasks that a Ctrl-C has left running."""
    if left := [each.id for each in tasks if each.status is TaskStatus.RUNNING]:
        say(label("daemons"), f"still running: {', '.join(left)}", (hint, "dim"), stderr=stderr)


def task_line(task: Task) -> list[Piece]:
    what = task.name or task.agent_id or (task.call.name if task.call else "")
    marks = [f"agent {task.agent_id}"] if task.agent_id and task.name else []
    marks += [mark for mark in ("daemon", "outside") if getattr(task, mark)]
    if task.ended_at is not None:
        marks.append(f"{task.ended_at - task.created_at:.1f} s")
    elif task.due_at is not None:
        marks.append(f"due {_utc(task.due_at)}")
    if task.every is not None:
        marks.append(f"every {task.every:g} s")
    outcome = task.error or (task.progress if task.result is None else str(task.result))
    if task.reminder is not None:
        what, outcome = task.name or "reminder", task.reminder
    return [
        (task.id, "bold"),
        f" {one_line(what, 60)} " if what else " ",
        status(task.status),
        (f" ({one_line(', '.join(marks))})" if marks else "", "dim"),
        f": {one_line(outcome, 80)}" if outcome else "",
    ]


def say_goal(goal: Goal) -> None:
    say(label("goal"), indent(goal.objective))
    reason = f": {indent(goal.reason)}" if goal.reason else ""
    say(label(""), status(goal.status), reason, (f" ({goal.time_used_seconds:,.0f} s)", "dim"))
    if goal.cost_budget is not None or goal.cost_used is not None:
        of = "" if goal.cost_budget is None else f" of {dollars(goal.cost_budget)}"
        say(label("cost"), dollars(goal.cost_used), of)
    if not goal.token_budget:
        say(label("budget"), f"{counted(goal.tokens_used, 'token')} used, no limit")
        return
    share = goal.tokens_used / goal.token_budget
    filled = min(_BAR, int(share * _BAR))
    used, left = "█░" if can_draw() else "#-"
    say(
        label("budget"),
        (used * filled, "red" if share >= 1 else "yellow" if share >= 0.8 else "green"),
        (left * (_BAR - filled), "dim"),
        f" {goal.tokens_used:,} of {counted(goal.token_budget, 'token')} ({share:.0%})",
    )
