"""The records that hold only what has changed: in the tools' state, a spec or an offer."""

from __future__ import annotations

from operator import is_
from typing import Any, TypeAlias

from attrs import evolve, frozen

from lash_py._archive import edits
from lash_py._data.plain import to_data
from lash_py._errors import FormatError, LashError
from lash_py._values.fields import tagged
from lash_py._values.revision import Stretch
from lash_py._values.spec import AgentSpec, ToolSpec
from lash_py.jsonio import dumps

Tools: TypeAlias = tuple[ToolSpec, ...]

SHARED = "scripts"
"""The key of the scripts' mapping in the session's durable state."""


@tagged("offer")
@frozen
class Offer:
    """The instructions and tools that the requests of a generation share."""

    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()


@tagged("wrote")
@frozen
class Wrote:
    """The tools' state is what `edit` makes of it."""

    edit: dict[str, Any]


@tagged("offer_edit")
@frozen(kw_only=True)
class OfferEdit:
    """An offer, as it differs from the last one of `agent_id`, or else from the session's first."""

    agent_id: str = ""
    instructions: Any = None
    tools: tuple[Stretch | ToolSpec, ...] | None = None


@tagged("spec_edit")
@frozen(kw_only=True)
class SpecEdit:
    """A spec, as it differs from the one before. None stands for no change.

    `rest` has all but the instructions, tools and sub-agents. A sub-agent's is of the one that was
    number `of` among its parent's, or of an empty spec.
    """

    of: int | None = None
    rest: AgentSpec | None = None
    instructions: Any = None
    tools: tuple[Stretch | ToolSpec, ...] | None = None
    subagents: tuple[SpecEdit, ...] = ()
    hidden: tuple[str, ...] = ()


_EMPTY = AgentSpec()


def shared_in(values: dict[str, Any]) -> dict[str, Any]:
    found = values.get(SHARED)
    return found if isinstance(found, dict) else {}


def offer_edit(old: Offer, new: Offer, agent_id: str = "") -> OfferEdit:
    text = _text_edit(old.instructions, new.instructions)
    return OfferEdit(agent_id=agent_id, instructions=text, tools=_tools_edit(old.tools, new.tools))


def edited_offer(edit: OfferEdit, old: Offer) -> Offer:
    return Offer(_text(edit.instructions, old.instructions), _tools(edit.tools, old.tools))


def spec_edit(old: AgentSpec, new: AgentSpec, of: int | None = None) -> SpecEdit:
    places = {each.name: place for place, each in enumerate(old.subagents)}
    found = [(places.get(each.name), each) for each in new.subagents]
    return SpecEdit(
        of=of,
        rest=None if as_json(rest := _rest(new)) == as_json(_rest(old)) else rest,
        instructions=_text_edit(old.instructions, new.instructions),
        tools=_tools_edit(old.tools, new.tools),
        subagents=tuple([spec_edit(_subagent(old, place), each, place) for place, each in found]),
        hidden=new.hidden,
    )


def edited_spec(edit: SpecEdit, old: AgentSpec) -> AgentSpec:
    try:
        return evolve(
            edit.rest or old,
            instructions=_text(edit.instructions, old.instructions),
            tools=_tools(edit.tools, old.tools),
            subagents=[edited_spec(each, _subagent(old, each.of)) for each in edit.subagents],
            hidden=edit.hidden,
        )
    except LashError as error:
        raise FormatError(f"a stored change to the spec is damaged: {error}") from None


def _subagent(parent: AgentSpec, place: int | None) -> AgentSpec:
    if place is not None and not 0 <= place < len(parent.subagents):
        raise FormatError("it is of a sub-agent that is not there")
    return _EMPTY if place is None else parent.subagents[place]


def _rest(spec: AgentSpec) -> AgentSpec:
    return evolve(spec, instructions="", tools=(), subagents=(), hidden=())


def as_json(value: object) -> bytes:
    return dumps(to_data(value))


def _text_edit(old: str, new: str) -> Any:
    return None if old == new else edits.between(old, new)


def _text(edit: Any, old: str) -> str:
    text = old if edit is None else edits.applied(edit, old)
    if type(text) is not str:
        raise FormatError("a stored change to instructions gives no text")
    return text


def _tools_edit(old: Tools, new: Tools) -> tuple[Stretch | ToolSpec, ...] | None:
    if len(old) == len(new) and all(map(is_, old, new)):
        return None
    if (before := list(map(as_json, old))) == (after := list(map(as_json, new))):
        return None
    found = edits.matches(before, after)
    return tuple([Stretch(*each) if isinstance(each, list) else new[each] for each in found])


def _tools(pieces: tuple[Stretch | ToolSpec, ...] | None, old: Tools) -> Tools:
    if pieces is None:
        return old
    edits.check_stretches([[x.start, x.end] for x in pieces if isinstance(x, Stretch)], len(old))
    runs = (old[x.start : x.end] if isinstance(x, Stretch) else (x,) for x in pieces)
    return tuple([tool for run in runs for tool in run])
