"""The mistakes of a new user. Each gets a prompt error that says what to do, and none hangs."""

import asyncio
import gc
import importlib
import inspect
import sys
from pathlib import Path
from unittest import mock

import anyio
import pytest

import lash_py
from lash_drivers import (
    Agent,
    AsyncToolContext,
    Hooks,
    RuntimeClosed,
    clear_old_results,
    sync,
    tool,
)
from lash_drivers.cli import main
from lash_drivers.testing import ScriptedModel, ScriptedTurn, replay_agent
from lash_drivers.tools import mcp
from lash_py import (
    AgentSpec,
    AssistantMessage,
    Compaction,
    ConfigError,
    LashError,
    Policy,
    ProtocolError,
    Scripts,
    ToolResult,
    ToolSpec,
    TurnFailed,
)
from lash_py.testing import check_recording, explore, random_walk
from tests.support.drivers import PATIENCE, start

MODEL = ScriptedModel(ScriptedTurn().text("Hello."))
AGENT = Agent(MODEL)


def calling(fn, **options):
    model = ScriptedModel(ScriptedTurn().tool_call(fn.__name__).text("Done."))
    return Agent(model, tools=[fn], **options)


def result_of_the_call(session):
    return next(each for each in session.messages if isinstance(each, ToolResult))


@pytest.fixture(params=["trio", "asyncio"])
def on_loop(request):
    """Runs `body(runtime)` in an async driver's runtime."""
    runtime_class = importlib.import_module(f"lash_drivers.{request.param}").Runtime

    def run(body):
        async def whole():
            async with runtime_class(AGENT) as runtime:
                await body(runtime)

        anyio.run(whole, backend=request.param)

    return run


def untyped(a, b):
    """Add."""


async def untyped_context(ctx):
    """Look."""


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: Agent("gpt-5"), "after one of openai:"),
        (lambda: Agent("opnai:gpt-5"), "after one of openai:"),
        (lambda: Agent(ScriptedModel), "such as 'openai:gpt-5'"),
        (lambda: tool(untyped), "needs a type hint, such as `a: str`"),
        (lambda: tool(untyped_context), "such as `ctx: AsyncToolContext`"),
        (lambda: clear_old_results(exclude=None), "tools' names"),
        (lambda: clear_old_results(exclude=[untyped]), "tools' names"),
        (lambda: Agent(MODEL, compaction=1000), r"write compaction=Compaction\(threshold="),
        (lambda: lash_py.ToolCall("a", {"x": 1}), r"write ToolCall\(name, json.dumps"),
        (lambda: Agent(MODEL, limits=10), r"write limits=Limits\(max_model_calls="),
        (lambda: Agent(MODEL, policy="ask"), r"write policy=Policy\(ask="),
        (lambda: mcp.McpProvider.stdio(["python", "server.py"]), "one by one"),
        (lambda: Agent(MODEL, tools=[AGENT]), r"write agent.as_tool\(\)"),
        (lambda: Agent(MODEL, tools=untyped), r"write tools=\[...\]"),
        (lambda: Agent(MODEL, instructions=lambda: "x"), r"function of \(metadata, deps\)"),
        (lambda: Agent(MODEL, instructions=lambda m, d, i: "x"), "named `inputs`"),
        (lambda: Agent(MODEL, on_question=lambda ctx, q: True), r"function of \(question\)"),
        (lambda: Hooks(before_tool=lambda call: None), r"function of \(ctx, call\)"),
        (lambda: Hooks(after_tool=lambda ctx, result: None), r"of \(ctx, call, result\)"),
        (lambda: ScriptedModel([ScriptedTurn()]), "one argument each"),
        (lambda: ScriptedModel("Hello."), "ScriptedTurn objects"),
        (lambda: sync.Runtime(AGENT, workers="2"), "a whole number"),
        (lambda: random_walk(1, spec=AGENT), "such as agent.spec"),
        (lambda: random_walk(AGENT.spec), "spec=agent.spec"),
        (lambda: explore(AGENT, "Hi.", lambda _: AssistantMessage("x")), "such as agent.spec"),
        (lambda: explore(AGENT.spec, "Hi.", MODEL), "use lash_drivers.testing.simulate"),
        (lambda: check_recording("turn.jsonl"), "load_recording"),
        (lambda: replay_agent("nowhere.jsonl", AGENT), "nowhere.jsonl: cannot be read"),
        (lambda: replay_agent("a.jsonl", AGENT, run_tools=[untyped]), "tools' names"),
        (lambda: replay_agent("a.jsonl", AGENT, timeout="1"), "number of seconds"),
        (lambda: replay_agent("a.jsonl", AGENT, deps=lambda: 1), r"\(session_id, metadata\)"),
    ],
)
def test_a_wrong_definition_is_refused_at_once(mistake, advice):
    with pytest.raises(LashError, match=advice):
        mistake()


@pytest.mark.parametrize(
    ("mistake", "advice", "released_as"),
    [
        (lambda: Policy(default="x"), "default: 'x' is not one of: allow,", ProtocolError),
        (lambda: Policy(ask=[untyped]), "ask: .* list of names, got function", ProtocolError),
        (lambda: Policy(deny=None), "deny: .* list of names, got NoneType", TypeError),
        (lambda: Agent(MODEL, recovery="x"), "recovery: 'x' is not one of", ProtocolError),
        (lambda: Compaction(prompt=None), "prompt: expected text", ProtocolError),
        (lambda: Scripts(only=3), "only: .* list of names", ConfigError),
        (lambda: ToolSpec("a", schema="x"), "schema: expected a JSON object", ProtocolError),
        (lambda: AgentSpec(gates=["x"]), "gates: 'x' is not one of", ProtocolError),
        (lambda: AgentSpec(tools=None), "tools: ", TypeError),
    ],
)
def test_a_bad_setting_is_a_config_error_that_older_programs_catch(mistake, advice, released_as):
    with pytest.raises(ConfigError, match=advice) as caught:
        mistake()
    assert isinstance(caught.value, released_as)


def test_a_scripted_turn_takes_no_text_as_an_argument():
    with pytest.raises(TypeError, match="takes no arguments"):
        ScriptedTurn("Hello.")


def test_an_invariant_that_returns_false_fails_the_exploration():
    with pytest.raises(AssertionError, match="returned False") as failure:
        explore(AGENT.spec, "Hi.", lambda _: AssistantMessage("x"), invariant=lambda m: m.is_idle)
    assert failure.value.__notes__[0].endswith("1 Prompted(content='Hi.', key='k1')")


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"agent": MODEL}, "expected an Agent"),
        ({"agent": AGENT.spec}, "expected an Agent"),
        ({"store": 5}, "a store is a path"),
        ({"store": "no/such/agent.db"}, "there is no folder"),
        ({"store": "."}, "it is a folder"),
        ({"store": "notes.txt"}, "not a lash-py store; it was left as it is"),
        ({"store": "sqlite:///agent.db"}, "a plain file path"),
        ({"deps": {"db": 1}}, r"function of \(session_id, metadata\)"),
        ({"deps": lambda: 1}, r"function of \(session_id, metadata\)"),
        ({"cache": "1"}, "a number of sessions"),
    ],
)
@pytest.mark.not_on_host("a Host has other arguments")
def test_a_wrong_argument_of_a_runtime_is_refused(driver, options, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_bytes(b"My notes.")
    with pytest.raises(LashError, match=advice):
        driver.runtime(**{"agent": AGENT} | options)


@pytest.mark.not_on_host("a Host has other methods")
def test_a_wrong_argument_of_a_session_is_refused_and_changes_nothing(driver):
    runtime = driver.runtime(AGENT)
    session = runtime.session("s")
    said = {"role": "user", "content": "Hi."}
    for mistake, advice in [
        (lambda: runtime.session(5), "must be text"),
        (lambda: runtime.session("t", create=False), "has no session 't'"),
        (lambda: runtime.session("t", history=[said]), "lash_py.wire.transcripts"),
        (lambda: runtime.session("t", history=said), "a list of messages"),
        (lambda: runtime.session("t", history=5), "a list of messages"),
        (lambda: runtime.session("t", blobs=[b"x"]), "blobs must map"),
        (lambda: runtime.sessions(limit="1"), "limit must be"),
        (lambda: runtime.sessions(metadata="acme"), "metadata must be"),
        (lambda: session.run([said]), "type dict"),
        (lambda: session.answer("q9", True), "open ones: none"),
        (lambda: session.read("photo.png"), "takes an Attachment"),
        (lambda: session.wait_idle(timeout="1"), "number of seconds"),
        (lambda: next(session.stream("Hi.")), "with session.stream"),
    ]:
        with pytest.raises(LashError, match=advice):
            mistake()
    assert [each.id for each in runtime.sessions()] == ["s"]
    assert session.run("Hi.").text == "Hello."


def test_a_missing_key_names_its_variable(driver, monkeypatch):
    for name in "OPENAI_API_KEY", "OPENAI_BASE_URL":
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(TurnFailed, match="set OPENAI_API_KEY"):
        driver.session(Agent("openai:gpt-5")).run("Hi.")


@pytest.mark.parametrize(
    ("module", "library", "extra"),
    [
        ("lash_drivers.temporal", "temporalio", "temporal"),
        ("lash_drivers.otel", "opentelemetry", "otel"),
        ("lash_drivers.web", "starlette", "web"),
        ("lash_py.testing.strategies", "hypothesis", "testing"),
    ],
)
def test_a_missing_extra_gives_its_install_command(module, library, extra):
    with mock.patch.dict(sys.modules):
        for name in list(sys.modules):
            if name.startswith((module, f"{library}.", "lash_py.testing._extra")):
                del sys.modules[name]
        sys.modules[library] = None
        with pytest.raises(ConfigError, match=rf'pip install "\.\[{extra}\]"'):
            importlib.import_module(module)


def test_an_mcp_server_without_the_extra_gives_its_install_command(monkeypatch):
    for name in "_server", "_connection":
        monkeypatch.delattr(mcp, name, raising=False)
        monkeypatch.delitem(sys.modules, f"{mcp.__name__}.{name}", raising=False)
    for name in {"mcp", *(name for name in sys.modules if name.startswith("mcp."))}:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[mcp\]"'):
        mcp.McpProvider.stdio("my-server")


def test_a_server_s_arguments_by_keyword_are_told_where_to_go():
    with pytest.raises(TypeError, match=r"stdio\(command, \*args\)"):
        mcp.McpProvider.stdio(command="python", args=["server.py"])


def test_a_closed_runtime_says_to_open_another(driver):
    runtime = driver.runtime(AGENT)
    session = runtime.session()
    runtime.close()
    if driver.name in ("sync", "host"):
        with pytest.raises(RuntimeClosed, match="inside its `with` block, or open another"):
            session.run("Hi.")
        return
    for late in lambda: session.inner.run("Hi."), session.inner.cancel, runtime.inner.session:
        with pytest.raises(RuntimeClosed, match="inside its `with` block, or open another"):
            anyio.run(late, backend=driver.name)


def test_a_forgotten_await_says_so(on_loop):
    async def body(runtime):
        session = await runtime.session("s")
        for call, use in [
            (runtime.session("x"), lambda session: session.run("Hi.")),
            (runtime.session("x"), lambda session: session.send("Hi.")),
            (runtime.session("x"), lambda session: session.messages),
            (runtime.sessions(), list),
            (runtime.questions(), list),
            (runtime.resume_abandoned(), list),
            (session.run("Hi."), lambda result: result.text),
            (session.resume(), lambda result: result.status),
            (session.compact(), lambda result: result.text),
            (session.set_goal("Win."), lambda goal: goal.status),
            (session.update_goal(status="paused"), lambda goal: goal.status),
            (session.cancel_task("t1"), lambda receipt: receipt.status),
            (session.attach(b"x", "image/png"), lambda attachment: attachment.sha256),
            (session.read(None), lambda data: data.decode()),
            (session.recording(), lambda recording: recording.dump()),
            (session.recording(), lambda recording: replay_agent(recording, AGENT)),
            (session.fork(), lambda fork: fork.resume()),
        ]:
            with pytest.raises(ConfigError, match=rf"{call.__name__}\(...\) was not awaited"):
                use(call)
            call.close()

    on_loop(body)


def test_a_forgotten_await_with_no_result_gets_pythons_warning(on_loop):
    async def body(runtime):
        session = await runtime.session("s")
        for forget in lambda: session.send("Hi."), session.cancel, lambda: session.run("Hi."):
            with pytest.warns(RuntimeWarning, match="Session.* was never awaited"):
                forget()

    on_loop(body)


def test_the_guard_leaves_coroutines_as_loops_and_libraries_expect_them(on_loop):
    async def body(runtime):
        session = await runtime.session("s")
        assert inspect.iscoroutinefunction(session.run)
        assert "prompt" in inspect.signature(session.run).parameters
        assert inspect.iscoroutine(first := session.run("Hi."))
        assert (await first).text == "Hello."
        async with anyio.create_task_group() as group:
            group.start_soon(session.run, "Again.")
        assert session.messages[2].text == "Again."

    on_loop(body)


def test_a_call_can_be_an_asyncio_task_and_be_cancelled():
    from lash_drivers.asyncio import Runtime

    async def whole():
        async with Runtime(AGENT) as runtime:
            one, two = await asyncio.gather(runtime.session(), runtime.session())
            dropped = asyncio.create_task(two.run("Hi."))
            dropped.cancel()
            assert (await asyncio.create_task(one.run("Hi."))).text == "Hello."
            with pytest.raises(asyncio.CancelledError):
                await dropped

    asyncio.run(whole())


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_forgotten_await_in_a_tool_is_named_in_its_result(driver, caplog):
    caplog.set_level("CRITICAL", "lash_drivers")  # a logged traceback would keep the coroutine

    async def think(ctx: AsyncToolContext) -> str:
        return ctx.complete("Hm.").text

    session = driver.session(calling(think))
    session.run("Go.")
    assert "complete(...) was not awaited" in result_of_the_call(session).text
    driver.close()
    gc.collect()  # so that Python's warning comes here, and not in a later test


def test_with_for_async_with_says_so(on_loop):
    async def body(runtime):
        session = await runtime.session()
        for block in type(runtime)(AGENT), session.stream("Hi."), session.subscribe():
            with pytest.raises(ConfigError, match="`async with`"), block:
                pass
        with pytest.raises(ConfigError, match="`async for`"):
            list(session.stream("Hi."))
        with pytest.raises(ConfigError, match="start the runtime first"):
            await type(runtime)(AGENT).session()

    on_loop(body)


def test_async_with_for_with_says_so():
    async def whole(session):
        for block in sync.Runtime(AGENT), session.stream("Hi."), session.subscribe():
            with pytest.raises(ConfigError, match=r"blocks: .* `with`"):
                async with block:
                    pass

    with sync.Runtime(AGENT) as runtime:
        asyncio.run(whole(runtime.session()))


@pytest.mark.parametrize(("name", "backend"), [("trio", "asyncio"), ("asyncio", "trio")])
def test_a_runtime_on_the_other_loop_names_the_right_one(name, backend):
    runtime = importlib.import_module(f"lash_drivers.{name}").Runtime(AGENT)
    with pytest.raises(ConfigError, match=f"use lash_drivers.{backend}"):
        anyio.run(runtime.__aenter__, backend=backend)


def test_a_session_used_from_a_second_loop_says_so(on_loop):
    async def body(runtime):
        session = await runtime.session()
        for elsewhere in lambda: session.run("Hi."), lambda: session.send("Hi."):
            with pytest.raises(ConfigError, match="loop on which it was started"):
                await anyio.to_thread.run_sync(anyio.run, elsewhere)
        assert (await session.run("Hi.")).text == "Hello."

    on_loop(body)


@pytest.mark.parametrize("workers", [None, 0])
@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_the_sync_runtime_works_inside_a_running_loop(backend, workers):
    async def nap() -> str:
        await anyio.sleep(0)
        return "rested"

    async def whole():
        with sync.Runtime(calling(nap), workers=workers) as runtime:
            session = runtime.session()
            session.run("Go.")
            return result_of_the_call(session).text

    assert start(anyio.run, whole, backend=backend).result(PATIENCE) == "rested"


@pytest.mark.parametrize("through", ["the session", "another runtime"])
@pytest.mark.not_on_host("no method of a Host waits for a turn")
def test_run_inside_a_tool_of_the_same_session_is_refused(driver, through, tmp_path):
    async def again() -> str:
        await session.inner.run("Again.")

    def again_blocking() -> str:
        (session if through == "the session" else twin).run("Again.")

    is_async = through == "the session" and driver.name != "sync"
    agent = calling(again if is_async else again_blocking)
    session = driver.session(agent, store=tmp_path / "s.db")
    with sync.Runtime(agent, store=tmp_path / "s.db") as other:
        twin = other.session("s")
        assert start(session.run, "Go.").result(PATIENCE).text == "Done."
    assert "waiting for it: use session.send()" in result_of_the_call(session).text


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("run nowhere.py Hi", "no such file; name an agent as FILE.py[:agent]"),
        ("run empty.py Hi", "add a line like `agent = Agent(...)`"),
        ("run mine.py:other Hi", "name one of its agents"),
        ("run mine.py Hi", "set OPENAI_API_KEY"),
        ("run mine.py Hi --driver trio", "set OPENAI_API_KEY"),
        ("run mine.py Hi --driver asyncio", "set OPENAI_API_KEY"),
        ("run mine.py Hi --model gpt-5", "after one of openai:"),
        ("run mine.py Hi --store no/such.db", "there is no folder"),
        ("sessions --store typo.db", "there is no lash-py store at"),
        ("replay nowhere.jsonl", "nowhere.jsonl: cannot be read"),
        ("replay mine.py", "line 1: not valid JSON"),
    ],
)
def test_a_command_says_what_to_do(words, advice, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in "OPENAI_API_KEY", "OPENAI_BASE_URL":
        monkeypatch.delenv(name, raising=False)
    Path("empty.py").touch()
    Path("mine.py").write_bytes(b"from lash_drivers import Agent\nagent = Agent('openai:gpt-5')\n")
    assert main(words.split()) != 0
    assert advice in "".join(capsys.readouterr())
    assert not Path("typo.db").exists()


@pytest.mark.parametrize("name", ["wires", "Wire", "WIRE", "wrie"])
def test_a_misspelt_name_in_a_policy_is_pointed_out(name):
    def wire(cents: int) -> None: ...

    with pytest.warns(UserWarning, match="did you mean 'wire'") as caught:
        Agent(ScriptedModel(), tools=[wire], policy=lash_py.Policy(ask=[name]))
    assert caught[0].filename == __file__


def test_replaying_a_path_says_how_to_read_it():
    with pytest.raises(lash_py.ConfigError, match="load_recording"):
        lash_py.replay("session.jsonl")
