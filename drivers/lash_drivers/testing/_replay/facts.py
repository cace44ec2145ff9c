"""What counts as an agent's behaviour: effects and answers as labelled texts, with no ids."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from lash_drivers.testing._replay.diff import Difference, Kind, as_text
from lash_drivers.testing._replay.findings import Findings
from lash_py import (
    AgentSpec,
    Allow,
    AssistantMessage,
    Attachment,
    Content,
    Deny,
    Goal,
    Message,
    ModelRequest,
    Notice,
    Output,
    Purpose,
    Task,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    TurnResult,
    UserMessage,
    Verdict,
    Writes,
    effects,
    events,
    to_data,
)
from lash_py.requests import OfferTools

_ASKED = "the host is asked (approval)", "needs approval"


class Topic(NamedTuple):
    """What a fact is about, such as `the result of add (call 3)`."""

    kind: Kind
    subject: str
    call_id: str = ""


Facts = dict[Topic, str]


def differences(
    recorded: Facts, today: Facts, findings: Findings
) -> list[tuple[Topic, Difference]]:
    """List what differs. A difference with two sides says more, so those come first."""
    found = []
    for topic in dict.fromkeys((*(each for each in recorded if each in today), *recorded, *today)):
        old, new = recorded.get(topic), today.get(topic)
        kind = topic.kind
        if kind in ("calls", "verdicts") and _asks(old) != _asks(new):
            kind = "approvals"
        if difference := findings.between(kind, topic.subject, old, new):
            found.append((topic, difference))
    return found


def _asks(text: str | None) -> bool:
    return text is not None and text.startswith(_ASKED)


def of_effects(made: Iterable[effects.Effect]) -> Facts:
    facts: Facts = {}
    for effect in made:
        for topic, text in _of_effect(effect):
            facts[topic] = f"{facts[topic]}\n{text}" if topic in facts else text
    return facts


def _of_effect(effect: effects.Effect) -> Iterator[tuple[Topic, str]]:
    match effect:
        case effects.CallModel(request=request):
            purpose = "reply" if request.purpose is Purpose.TURN else request.purpose
            yield _course(request.run_id), f"the model is asked for a {purpose}"
        case effects.CallTool(call=call):
            yield _fate(call), f"it runs, with {call.arguments or '{}'}"
        case effects.Check(subject=ToolCall() as call):
            yield _fate(call), "it is checked before it may run"
        case effects.RunScript(script_id=script_id):
            yield _fate(ToolCall("run_script", id=script_id)), "the script runs"
        case effects.SpawnTask(task=task):
            yield Topic("calls", f"the work of task {task.id}"), "it starts"
        case effects.Ask(question=question):
            call_ = question.call
            topic = _fate(call_) if call_ else Topic("course", f"question {question.id}")
            yield topic, f"the host is asked ({question.kind}): {question.text}"
        case effects.Respond(error=str()):
            topic = Topic("calls", "the response to a tool's request")
            yield topic, f"{effect.error}: {effect.message}"
        case effects.Publish(item=item, run_id=run_id):
            yield from _of_item(item, run_id)


def _of_item(item: object, run_id: str) -> Iterator[tuple[Topic, str]]:
    match item:
        case UserMessage() | Notice():
            yield Topic("course", f"what run {run_id} is told"), of_message(item)
        case ToolResult():
            yield _fate(ToolCall(item.name, id=item.call_id)), f"its result is: {of_message(item)}"
        case TurnResult():
            yield _course(run_id), f"the turn ends, {_because(item.status, item.reason)}"
            if not item.reason:  # or else any before_answer may withhold it, whatever that does
                yield Topic("course", f"the answer of run {run_id}"), item.text
            if item.output is not None:
                yield Topic("course", f"the output of run {run_id}"), as_text(item.output)
        case Task():
            status = _because(item.status + " (daemon)" * item.daemon, item.error)
            yield Topic("calls", f"the status of task {item.id}"), status
        case Goal():
            yield Topic("course", "the goal's status"), _because(item.status, item.reason)


def _course(run_id: str) -> Topic:
    return Topic("course", f"what run {run_id} does next")


def _fate(call: ToolCall) -> Topic:
    return Topic("calls", f"what becomes of {name_of(call)}", call.id)


def _because(what: str, why: str | None) -> str:
    return f"{what}: {why}" if why else str(what)


def name_of(call: ToolCall) -> str:
    return f"{call.name} (call {call.id.rpartition('_')[2]})"


def subject_of(effect: effects.Check | effects.CallTool | effects.SpawnTask) -> str:
    """Name the work of an effect."""
    match effect:
        case effects.CallTool(call=call) | effects.Check(subject=ToolCall() as call):
            return name_of(call)
        case effects.SpawnTask(task=task):
            return f"task {task.id} ({task.call.name})" if task.call else f"task {task.id}"
    kinds: dict[type, str] = {UserMessage: "prompt", ModelRequest: "request"}
    kind = kinds.get(type(effect.subject), "answer")
    return f"the {kind} of run {effect.run_id}"


def of_answer(event: events.Event, subject: str) -> Facts:
    """Describe what a tool, a task or a hook gave. Tracebacks are left out."""
    result = Topic("results", f"the result of {subject}")
    facts: Facts = {}
    match event:
        case events.Checked():
            facts[Topic("verdicts", f"the verdict on {subject}")] = _of_verdict(event.verdict)
            if event.text is not None:
                facts[Topic("verdicts", f"what replaces {subject}")] = event.text
            elif event.output is not None:  # a default factory gives another value each time
                facts[Topic("results", f"the output given by {subject}")] = "one that fits"
        case events.ToolFinished():
            facts[result] = of_content(event.content) + "\n(a value, not text)" * event.is_json
        case events.TaskFinished():
            facts[result] = as_text(event.result)
        case events.ToolFailed() | events.TaskFailed():
            kind = getattr(event, "kind", "failed") + ", retryable" * event.retryable
            kind += ", in doubt" * getattr(event, "in_doubt", False)
            facts[result] = f"error ({kind}): {event.message}"
        case events.TaskReported():
            facts[result] = f"first, a report: {event.text}"
        case events.Requested():
            request = to_data(event.request)
            if isinstance(event.request, OfferTools):  # a change in a tool shows when it is offered
                request["offer"] = [tool.name for tool in event.request.offer]
            facts[result] = f"first, a request of its context: {as_text(request)}"
    if isinstance(output := getattr(event, "output", None), Output):
        facts.setdefault(Topic("results", f"the output given by {subject}"), as_text(output.value))
    if isinstance(writes := getattr(event, "writes", None), Writes):
        written = {"set": writes.values, "removed": sorted(writes.removed)}
        facts[Topic("state", f"the state written for {subject}")] = as_text(written)
    return facts


def _of_verdict(verdict: Verdict) -> str:
    if isinstance(verdict, Allow):
        prompt = "" if verdict.prompt is None else f"\nas: {of_content(verdict.prompt)}"
        return "allow" + prompt + f"\nwith the notice: {verdict.notice}" * bool(verdict.notice)
    if isinstance(verdict, Deny):
        return _because("deny" + ", finally" * verdict.final, verdict.reason)
    return _because("needs approval", verdict.reason)


def of_content(content: Content) -> str:
    return content if isinstance(content, str) else "\n".join(map(_of_part, content))


def _of_part(part: Any) -> str:
    if isinstance(part, Attachment):
        return f"[{part.media_type} {part.name!r}, sha256 {part.sha256}]"
    return part.text if isinstance(part, Text) else as_text(to_data(part))


def of_message(message: Message) -> str:
    match message:
        case AssistantMessage():
            calls = (f"{call.name}({call.arguments})" for call in message.calls)
            return "\n".join([message.text, *calls])
        case ToolResult(error=error) if error is not None:
            return f"error ({error}): {message.text}"
        case Notice():
            return message.text
    return of_content(message.content)


def compare_requests(recorded: ModelRequest, today: ModelRequest, findings: Findings) -> None:
    """Compare all but a turn's messages, each of which was compared when it was said."""
    if recorded.purpose is not Purpose.TURN:
        old, new = ("\n".join(map(of_message, each.messages)) for each in (recorded, today))
        findings.compare("course", f"the request for a {today.purpose}", old, new)
    compare_instructions(recorded.instructions, today, findings)
    compare_tools(recorded.tools, today.tools, today.agent_id, findings)
    findings.compare("course", "the tool choice", recorded.tool_choice, today.tool_choice)


def compare_messages(recorded: ModelRequest, today: ModelRequest, findings: Findings) -> None:
    """Compare the messages of a request that hooks have seen."""
    if recorded.messages != today.messages:
        old, new = ("\n".join(map(of_message, each.messages)) for each in (recorded, today))
        findings.compare("verdicts", f"what before_model sends for {today.agent_id}", old, new)


def compare_instructions(recorded: str, today: ModelRequest, findings: Findings) -> None:
    whose = today.agent_id if today.purpose is Purpose.TURN else f"the {today.purpose}"
    findings.compare("instructions", f"the instructions of {whose}", recorded, today.instructions)


def compare_tools(
    recorded: Sequence[ToolSpec], today: Sequence[ToolSpec], agent_id: str, findings: Findings
) -> None:
    """Compare what the model reads of the tools, in any order."""
    if recorded == today:
        return
    old, new = ({tool.name: tool for tool in tools} for tools in (recorded, today))
    was, kept, grown = (
        "\n".join(sorted(names)) or None for names in (old, old.keys() & new, old.keys() | new)
    )
    findings.compare("removed_tools", f"the tools of {agent_id}", was, kept)
    findings.compare("new_tools", f"the tools of {agent_id}", was, grown)
    for name, tool in old.items():
        if (twin := new.get(name)) and twin != tool:
            schemas = as_text(tool.schema), as_text(twin.schema)
            # A docstring's words on an argument are in the schema, but are a description.
            is_wording = _undescribed(tool.schema) == _undescribed(twin.schema)
            kind: Kind = "descriptions" if is_wording else "schemas"
            findings.compare(kind, f"the schema of the tool {name}", *schemas)
            texts = tool.description, twin.description
            findings.compare("descriptions", f"the description of the tool {name}", *texts)


def _undescribed(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_undescribed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: each if key in ("const", "default", "enum") else _undescribed(each)
        for key, each in schema.items()
        if not (key == "description" and isinstance(each, str))
    }


def compare_after_tool(recorded: AgentSpec, today: AgentSpec, findings: Findings) -> None:
    if recorded.after_tool != today.after_tool:
        old, new = (f"{n} hook{'s' * (n != 1)}" for n in (recorded.after_tool, today.after_tool))
        what = f"a change in the after_tool hooks of {today.name}"
        findings.add(Difference(what=what, kind="after_tool", recorded=old, today=new))
