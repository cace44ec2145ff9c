"""The routes: who may reach a session, what a request does to it, and what a refusal says."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, Literal, TypeAlias, TypeVar
from urllib.parse import quote

from attrs import evolve
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from lash_drivers import RuntimeClosed
from lash_drivers._api import following
from lash_drivers._base.log import log
from lash_drivers.asyncio import Session  # which is trio's too
from lash_drivers.web._events import EventStream
from lash_drivers.web._relay import Relay, look_with, read_thread
from lash_py import (
    Attachment,
    ConfigError,
    FormatError,
    ProtocolError,
    Question,
    SessionNotFound,
    StoreError,
    events,
    jsonio,
)
from lash_py.wire import ui

T = TypeVar("T")

SessionFor: TypeAlias = Callable[
    [Request, str], Awaitable[Session[Any] | None] | Session[Any] | None
]
MayAnswer: TypeAlias = Callable[
    [Request, Session[Any], Question], Awaitable[bool | str | None] | bool | str | None
]
Share: TypeAlias = Callable[[dict[str, Any]], Mapping[str, Any]]

_JSON = "application/json"
_AI_SDK = {"x-vercel-ai-ui-message-stream": "v1"}, b"data: [DONE]\n\n"
_PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_INLINE = re.compile(r"image/(png|jpeg|gif|webp|avif)|(audio|video)/[a-z0-9.-]+")


class ChatApp:
    """An ASGI app that puts sessions behind a chat page. Run it, or mount it in a larger app.

    It speaks AG-UI and the UI message stream of the Vercel AI SDK.

    - `session_for`: a function `(request, thread_id)` that gives the session, of an asyncio or trio
      runtime, which this request's user means by that id, or None to refuse. Every route asks it.
      The client chooses the id, so this is all that keeps users apart. If it raises
      `SessionNotFound` for a GET, the thread has no messages and no stream.
    - `may_answer`: a function `(request, session, question)` that says whether this user may answer
      a question. A name in place of True is recorded with the answer. One who may not is not
      asked, and cannot send a message while the turn waits, but can stop it. By default, whoever
      has the session may answer.
    - `state`: what the page gets of `ctx.state`: a list of keys, True for all of it, or a plain
      function from the state to a mapping. By default it gets nothing.
    - `hold_text`: whether an agent with a `before_answer` hook has only the answers that pass
      sent, each of them whole. With False it streams, and a denied answer stays on the page. The
      app goes by the hooks that the session began with and those that it has now. A fork of a
      session with such a hook shows the text of no reply that it inherited.
    - `max_body`: the largest request, in bytes.
    - `ai_sdk`: the version of the AI SDK's stream, 6 or 7. A client of 7 reads both. With 7, a
      retry takes back its text by `reset-step`, which the first releases of that version lack.

    `session_for` and `may_answer` may be plain or async, and may raise Starlette's
    `HTTPException`. A plain one runs on the event loop.

    | Route | What it does |
    |---|---|
    | `POST /ag-ui` | Takes an AG-UI run, and streams the reply. |
    | `POST /chat` | Takes the AI SDK's request, and streams the reply. |
    | `GET /chat/{id}/messages` | Lists the AI SDK's messages, less a reply that is under way. |
    | `GET /chat/{id}/stream` | Streams the last reply from its start, even if that has ended. |
    | `POST /chat/{id}/stop` | Cancels the session's work. Another site's page must post JSON. |
    | `GET /chat/{id}/files/{sha256}` | Gives a file of the conversation. |

    The stream of an empty thread is a 204. A refusal is `{"error": "…"}`, with one of these codes:

    | Code | Cause |
    |---|---|
    | 400 | The request is malformed, or an answer has the wrong type. Its question stays open. |
    | 403 | `session_for` or `may_answer` refused. |
    | 404 | There is no such conversation or file. |
    | 409 | The request is about a message that has been taken back, or cannot be replaced. |
    | 413, 415 | The body is over `max_body`, or is not `application/json`. |
    | 500, 503 | The server failed, or the store is away. The cause is logged, and is not sent. |

    The messages that a fork or a `history` gave the session are shown, but cannot be replaced.

    A message is known by its id, so a request that is sent twice starts one turn. A repeated
    regenerate is known by its `runId`, its `messageId` or an `Idempotency-Key` header. With none
    of these, it is known only while its reply is being made. An answer that was refused is ignored
    when the client posts it again with a new message.

    The page is sent these things:

    | | AI SDK | AG-UI |
    |---|---|---|
    | Text, thinking, calls, results | Their own parts | Their own events |
    | Taking back a failed attempt | `reset-step` in 7; `data-void` in 6 | `MESSAGES_SNAPSHOT` |
    | Files | `file` | Content parts; in a reply, the `CUSTOM` event `file` |
    | State, goal, tasks | `data-state`, `data-goal`, `data-task` | `{state, goal, tasks}` |
    | Sub-agents | Their tasks, and calls that need an answer | `SUBAGENT_*`, `subagentRunId` |
    | Progress, retries | `data-progress`, `data-retrying` | `CUSTOM`: `progress`, `retrying` |
    | Usage, status, typed output | The message's metadata | `RUN_FINISHED` |
    | A failed turn | `error` | `RUN_ERROR` |

    In version 6, `data-void` only marks the step, whose text stays until the messages are loaded
    again. In the AI SDK a call is `providerExecuted` unless the browser is to run it. A call is
    not shown under its `ToolCall.id`, which it lacks while it streams.

    A process's first request for a session reads all its steps. Later ones read only what is new,
    for as long as the runtime keeps the session loaded.
    """

    def __init__(
        self,
        session_for: SessionFor,
        *,
        may_answer: MayAnswer | None = None,
        state: bool | Collection[str] | Share = False,
        hold_text: bool = True,
        max_body: int = 16 << 20,
        ai_sdk: Literal[6, 7] = 6,
    ) -> None:
        if not callable(session_for):
            raise ConfigError("ChatApp needs a function (request, thread_id) that gives a session")
        if not (may_answer is None or callable(may_answer)):
            raise ConfigError("may_answer must be a function (request, session, question)")
        if type(hold_text) is not bool:
            raise ConfigError(f"hold_text must be True or False, not {hold_text!r}")
        if type(max_body) is not int or max_body < 1:
            raise ConfigError(f"max_body must be a number of bytes, not {max_body!r}")
        if ai_sdk not in (6, 7):
            raise ConfigError(f"ai_sdk must be 6 or 7, not {ai_sdk!r}")
        self._session_for = session_for
        self._may_answer = may_answer
        self._share = _sharing(state)
        self._read = partial(read_thread, hold_text=hold_text)
        self._max_body = max_body
        self._ai_sdk_writer = partial(ui.AiSdkWriter, version=ai_sdk)
        self._router = Router(
            [
                route("/ag-ui", self._ag_ui, "POST"),
                route("/chat", self._chat, "POST"),
                route("/chat/{id:path}/stream", self._resume),
                route("/chat/{id:path}/messages", self._messages),
                route("/chat/{id:path}/stop", self._stop, "POST"),
                route("/chat/{id:path}/files/{sha256}", self._file),
            ]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve one ASGI request."""
        await self._router(scope, receive, send)

    async def _ag_ui(self, request: Request) -> Response:
        asked = _checked(ui.read_ag_ui, await self._body(request))
        session = await self._session(request, asked.thread_id)
        relay = await self._act(request, session, await self._read(session), asked, ui.AgUiWriter)
        return EventStream(relay.run)

    async def _chat(self, request: Request) -> Response:
        key = request.headers.get("idempotency-key", "")
        asked = _checked(partial(ui.read_ai_sdk, id=key), await self._body(request))
        session = await self._session(request, asked.thread_id)
        thread = await self._read(session)
        relay = await self._act(request, session, thread, asked, self._ai_sdk_writer)
        return EventStream(relay.run, *_AI_SDK)

    async def _resume(self, request: Request) -> Response:
        # A reply that has ended is given too: it may have done so while the client was away.
        try:
            session = await self._session(request)
        except SessionNotFound:
            return Response(status_code=204)
        thread = await self._read(session)
        if thread.is_empty and following.look(session, attrgetter("is_idle")):
            return Response(status_code=204)
        asked = ui.ChatRequest(request.path_params["id"])
        relay = await self._act(request, session, thread, asked, self._ai_sdk_writer)
        return EventStream(relay.run, *_AI_SDK)

    async def _messages(self, request: Request) -> Response:
        try:
            session = await self._session(request)
        except SessionNotFound:
            return json_response([])
        thread, urls = await self._read(session), file_urls(request, request.path_params["id"])
        questions, is_answering = await look_with(
            session, thread, attrgetter("questions", "is_answering")
        )
        offered = await self._offer(request, session, questions)
        return json_response(
            ui.ai_sdk_messages(thread, urls, questions=offered, is_answering=is_answering)
        )

    async def _stop(self, request: Request) -> Response:
        # It needs no body, so a form on another site could post it with the user's cookie.
        if request.headers.get("sec-fetch-site") == "cross-site":
            _require_json(request)
        await (await self._session(request)).cancel()
        return Response(status_code=204)

    async def _file(self, request: Request) -> Response:
        session = await self._session(request)
        if (file := (await self._read(session)).file(request.path_params["sha256"])) is None:
            raise HTTPException(404, "The conversation has no such file.")
        # A user or a tool chose the type, so a browser must never run it as a page of this site.
        is_inline = _INLINE.fullmatch(file.media_type)
        name = quote(file.name or "file", safe="", errors="replace")
        disposition = f"{'inline' if is_inline else 'attachment'}; filename*=UTF-8''{name}"
        headers = {"content-disposition": disposition, "content-security-policy": "sandbox"}
        media_type = file.media_type if is_inline else "application/octet-stream"
        return Response(await session.read(file), 200, _PRIVATE | headers, media_type)

    async def _body(self, request: Request) -> Any:
        _require_json(request)
        too_big = HTTPException(413, f"The body is over the limit of {self._max_body:,} bytes.")
        length = request.headers.get("content-length", "")
        if length.isdecimal() and float(length) > self._max_body:
            raise too_big
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._max_body:
                raise too_big
        return _checked(jsonio.loads, bytes(body))

    async def _session(self, request: Request, thread_id: str | None = None) -> Session[Any]:
        thread_id = thread_id or _checked(ui.ChatRequest, request.path_params["id"]).thread_id
        session = await _called(self._session_for, request, thread_id)
        if session is None:
            raise HTTPException(403, "You have no access to this conversation.")
        if not isinstance(session, Session):
            kind = type(session).__name__
            raise ConfigError(f"session_for must give an asyncio or trio session, not {kind}")
        return session

    async def _act(
        self,
        request: Request,
        session: Session[Any],
        thread: ui.Thread,
        asked: ui.ChatRequest,
        make_writer: Callable[..., ui.Writer],
    ) -> Relay:
        """Do what a client asks for, and give what follows the session from there."""
        planner = partial(ui.plan, asked, thread, check=following.check_answer)
        plan = await look_with(session, thread, partial(_checked, planner))
        names = {each.id: await self._answerer(request, session, each) for each in plan.questions}
        if None in names.values():
            raise HTTPException(403, "The conversation waits for an answer that you may not give.")
        # This comes first, so that it misses no delta.
        steps = session.subscribe(start=thread.count, live=True)
        try:
            for file, data in plan.files.items():
                await session.attach(data, file.media_type, name=file.name)
            for event in plan.events:
                if isinstance(event, events.Answered):
                    event = evolve(event, by=names[event.question_id] or "")
                await _submit(session, event)
        except BaseException:
            steps.close()
            raise
        urls, state = file_urls(request, asked.thread_id), partial(self._state_of, session)
        writer = make_writer(thread, asked, urls, key=plan.key, state=state)
        offer = partial(self._offer, request, session)
        return Relay(session, thread, steps, writer, offer, plan.key)

    def _state_of(self, session: Session[Any]) -> Mapping[str, Any]:
        if self._share is None:
            return {}
        return self._share(following.look(session, lambda machine: machine.state))

    async def _answerer(
        self, request: Request, session: Session[Any], question: Question
    ) -> str | None:
        """Give the name, perhaps empty, under which the user may answer, or else None."""
        if self._may_answer is None:
            return ""
        verdict = await _called(self._may_answer, request, session, question)
        if not isinstance(verdict, bool | str | None):
            raise ConfigError(f"may_answer must give a bool or a name, not {verdict!r:.80}")
        return "" if verdict is True else verdict or None

    async def _offer(
        self, request: Request, session: Session[Any], questions: Sequence[Question]
    ) -> list[Question]:
        return [q for q in questions if await self._answerer(request, session, q) is not None]


def route(
    path: str, handle: Callable[[Request], Awaitable[Response]], method: str = "GET"
) -> Route:
    """Make a route whose failures are logged here, and are only named to the client."""

    async def endpoint(request: Request) -> Response:
        try:
            return await handle(request)
        except HTTPException as refusal:
            return json_response({"error": refusal.detail}, refusal.status_code, refusal.headers)
        except SessionNotFound:
            return json_response({"error": "There is no such conversation."}, 404)
        except ClientDisconnect:
            return Response(status_code=400)
        except (StoreError, RuntimeClosed) as error:
            log.warning("could not serve %s %r: %s", method, request.url.path, error)
            return json_response({"error": "The server is unavailable. Try again."}, 503)
        except Exception:
            log.exception("could not serve %s %r", method, request.url.path)
            return json_response({"error": "The server failed."}, 500)

    return Route(path, endpoint, methods=[method])


def json_response(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(jsonio.dumps(value), status, {**_PRIVATE, **(headers or {})}, _JSON)


def file_urls(request: Request, thread_id: str) -> Callable[[Attachment], str]:
    folder = f"{quote(request.scope.get('root_path', ''))}/chat/{quote(thread_id, safe='')}/files"
    return lambda file: f"{folder}/{file.sha256}"


def _sharing(state: bool | Collection[str] | Share) -> Share | None:
    if isinstance(state, bool):
        return dict if state else None
    if callable(state):
        return partial(_shared_by, state)
    is_listed = isinstance(state, Collection) and not isinstance(state, str | Mapping)
    if not (is_listed and all(isinstance(each, str) for each in state)):
        raise ConfigError(f"state must be a list of keys, a bool or a function, not {state!r:.80}")
    keys = frozenset(state)
    return lambda whole: {key: value for key, value in whole.items() if key in keys}


def _shared_by(share: Share, whole: dict[str, Any]) -> Mapping[str, Any]:
    shared: object = share(whole)
    if not isinstance(shared, Mapping):
        raise ConfigError(f"the state function must give a mapping, not {type(shared).__name__}")
    copied: dict[str, Any] = jsonio.loads(jsonio.dumps(dict(shared)))
    return copied


def _require_json(request: Request) -> None:
    """Another site's page cannot send this type without the browser's asking first."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
        raise HTTPException(415, f"The body's content-type must be {_JSON}.")


def _checked(fn: Callable[..., T], *args: Any) -> T:
    """Call what reads a client's input, whose complaints are the client's to see."""
    try:
        return fn(*args)
    except (FormatError, ProtocolError) as error:
        raise HTTPException(409 if isinstance(error, ui.Conflict) else 400, str(error)) from None


async def _submit(session: Session[Any], event: events.Event) -> None:
    try:
        await following.submit(session, event)
    except ProtocolError as error:
        raise HTTPException(
            400 if isinstance(event, events.Answered) else 409, str(error)
        ) from None


async def _called(fn: Callable[..., Any], *args: Any) -> Any:
    value = fn(*args)
    return await value if inspect.isawaitable(value) else value
