"""A script's calls are ordinary calls, on every driver."""

import asyncio
import threading
from dataclasses import dataclass

import httpx2
import pytest

from lash_drivers import Hooks, ToolContext, external_tool, tool
from lash_drivers.testing import ScriptedTurn, simulate_crashes
from lash_py import (
    Approve,
    Deny,
    Limits,
    Policy,
    Retry,
    Scripts,
    ToolCall,
    ToolError,
    effects,
    replay,
)
from tests.support.behaviour import outcomes, results, scripted
from tests.support.drivers import PATIENCE
from tests.support.scripts import (
    check,
    nested_results,
    pay,
    price,
    published,
    run,
    script,
    writer,
)

pytestmark = pytest.mark.usefixtures("warm")

SHOPPING = """
    import asyncio
    prices = await asyncio.gather(*[price(sku=sku) for sku in ["tea", "milk"]])
    await pay(cents=sum(prices))
    sum(prices)
"""


def test_the_model_reads_only_the_scripts_result_and_the_steps_show_every_call(anywhere):
    session = anywhere.session(agent := writer(SHOPPING))
    with session.stream("go") as steps:
        calls = [step.item for step in steps if isinstance(step.item, ToolCall)]
    assert outcomes(session) == ["700"]
    assert "paid 700" not in repr(list(agent.model.requests[-1].messages))
    outer, *inner = calls
    assert [(call.name, call.script_id) for call in calls] == [
        ("run_script", ""),
        *[(name, outer.id) for name in ("price", "price", "pay")],
    ]
    assert [call.id for call in inner] == [f"{outer.id}.{n}" for n in (1, 2, 3)]
    assert sorted(each.text for each in nested_results(session)) == ["300", "400", "paid 700"]
    check(session)


def test_values_keep_their_types(anywhere):
    @dataclass
    class Row:
        n: int

    values = [5, "5", None, "null", True, [1.5], Row(1), {"a": "[1]"}]
    give = tool(lambda: values.pop(0), name="give")
    (result,) = run(anywhere, "repr([await give() for _ in range(8)])", tools=[give])
    assert result.text == "[5, '5', None, 'null', True, [1.5], {'n': 1}, {'a': '[1]'}]"


def test_each_call_has_its_own_key_which_its_retries_share(anywhere):
    keys = []

    @tool(retry=Retry(2, delay=0))
    def flaky(ctx: ToolContext) -> int:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise ToolError("busy", retryable=True)
        return len(keys)

    (result,) = run(anywhere, "await flaky(), await flaky()", tools=[flaky])
    assert result.text == "[2,3]"
    assert keys[0] == keys[1] != keys[2]


def test_a_failure_or_a_denial_is_an_exception(anywhere):
    code = """
        async def attempt(call):
            try:
                return await call
            except Exception as error:
                return f"{type(error).__name__}: {error}"
        for call in price("gone"), pay(1), price("secret"), price(shared.get("missing", [])):
            print(await attempt(call))
    """
    hooks = Hooks(
        before_tool=lambda ctx, call: Deny("hush") if "secret" in call.arguments[:20] else None
    )
    (result,) = run(anywhere, code, policy=Policy(deny=["pay"]), hooks=hooks)
    failed, denied, hushed, invalid = result.text.splitlines()[1:5]
    assert failed == "RuntimeError: no such article"
    assert denied == "PermissionError: The call was denied: the policy does not allow pay."
    assert hushed == "PermissionError: The call was denied: hush"
    assert invalid.startswith("ValueError")


def test_after_tool_sees_every_call_and_a_rewritten_value_stays_a_value(anywhere):
    seen = []

    def mask(ctx, call, result):
        seen.append((call.name, result.error))
        return result.text.replace("4111", "****") if call.name == "card" else None

    card = tool(lambda: {"number": "4111"}, name="card")
    code = """
        try:
            await pay(1)
        except PermissionError:
            pass
        (await card())["number"]
    """
    settings = {"hooks": Hooks(after_tool=mask), "policy": Policy(deny=["pay"])}
    session = anywhere.session(writer(code, tools=[card, pay], **settings))
    session.run("go")
    session.wait_idle()
    assert outcomes(session) == ["****"]
    assert set(seen) == {("pay", "denied"), ("card", None), ("run_script", None)}


def test_an_approval_leaves_the_session_at_rest_and_another_runtime_finishes(driver, tmp_path):
    looked = []
    counted = tool(lambda: looked.append(1) or 7, name="look")
    code = "await pay(cents=await look())"
    agent = writer(code, tools=[counted, pay], policy=Policy(ask=["pay"]))
    session = driver.session(agent, store=tmp_path / "agent.db")
    (question,) = session.run("go").questions
    assert (question.call.arguments, bool(question.call.script_id)) == ('{"cents":7}', True)
    assert replay(session.recording()).machine.is_at_rest
    name = session.id
    driver.close()

    session = driver.runtime(agent, store=tmp_path / "agent.db").session(name)
    session.answer(question.id, Approve(arguments={"cents": 6}))
    assert session.resume().text == "done"
    assert (outcomes(session), looked) == (["paid 6"], [1])
    check(session)


def test_a_failure_lists_a_call_with_the_arguments_that_were_approved(driver, tmp_path):
    agent = writer("await pay(7)\nawait pay(8)", policy=Policy(ask=["pay"]))
    for answer in (None, Approve(arguments={"cents": 6}), False):
        driver.close()
        session = driver.runtime(agent, store=tmp_path / "agent.db").session("s")
        if answer is None:
            session.run("go")
        else:
            session.answer(session.questions[0].id, answer)
            session.resume()
    assert results(session)[0].text.endswith('- pay({"cents":6}): ok\n- pay({"cents":8}): denied')
    check(session)


def test_an_external_tool_gives_the_hosts_value(anywhere):
    ask = external_tool("ask", "Ask for a number.", result=int)
    agent = writer("await ask() + 1", tools=[ask], on_question=lambda question: 41)
    session = anywhere.session(agent)
    session.run("go")
    assert outcomes(session) == ["42"]


def test_a_waiting_script_holds_no_slot(anywhere):
    turn = ScriptedTurn().tool_calls(script("await pay(1)"), script("await price('a')"))
    settings = {"policy": Policy(ask=["pay"]), "limits": Limits(max_parallel_calls=1)}
    session = anywhere.session(scripted(turn, tools=[price, pay], scripts=True, **settings))
    assert session.run("go").status == "waiting"
    assert [each.text for each in nested_results(session)] == ["100"]


def most_at_once(session):
    running, most = set(), 0
    for entry in session.recording().entries:
        running.discard(getattr(entry.event, "id", None))
        running |= {each.id for each in entry.effects if isinstance(each, effects.CallTool)}
        most = max(most, len(running))
    return most


def test_calls_run_in_parallel_up_to_the_limit_which_scripts_share(anywhere):
    many = script("import asyncio\nsum(await asyncio.gather(*[price('a') for _ in range(8)]))")
    turn = ScriptedTurn().tool_calls(many, many)
    limits = Limits(max_parallel_calls=3)
    session = anywhere.session(scripted(turn, tools=[price], scripts=True, limits=limits))
    session.run("go")
    assert (outcomes(session), most_at_once(session)) == (["800", "800"], 3)


def test_a_serial_call_waits_for_other_calls_but_not_for_its_script(anywhere):
    written = []

    @tool(serial=True)
    def write(n: int) -> None:
        written.append(n)

    code = "import asyncio\nawait asyncio.gather(*[write(n) for n in range({}, {})])"
    turn = ScriptedTurn().tool_calls(script(code.format(0, 4)), script(code.format(4, 8)))
    session = anywhere.session(scripted(turn, tools=[write], scripts=True))
    session.run("go")
    assert most_at_once(session) == 1
    assert sorted(written, key=lambda n: n >= 4) == list(range(8))
    check(session)


RETRY_LOOP = """
    await price("tea")
    for _ in range(2):
        try:
            await hold()
        except BaseException as error:
            print(type(error).__name__)
"""


def test_a_script_cannot_catch_the_time_out_of_a_call_that_may_have_taken_effect(concurrent, gate):
    session = concurrent.session(writer(RETRY_LOOP, tools=[price, tool(gate.hold, timeout=0.05)]))
    session.run("go")
    (result,) = results(session)
    assert result.error == "timeout" and "may or may not have taken effect" in result.text
    assert '- price({"sku":"tea"}): ok' in result.text
    assert [each.name for each in published(session, ToolCall)] == ["run_script", "price", "hold"]


def test_it_can_catch_that_of_a_repeatable_one(concurrent, gate):
    hold = tool(gate.hold, timeout=0.02, repeatable=True)
    (result,) = run(concurrent, RETRY_LOOP, tools=[price, hold])
    assert result.text == "Printed:\nTimeoutError\nTimeoutError"


def test_nor_can_it_catch_a_result_that_a_failed_hook_withholds(anywhere):
    ran = []

    def broken(ctx, call, result):
        assert call.name != "hold"

    hold = tool(lambda: ran.append(1), name="hold")
    (result,) = run(anywhere, RETRY_LOOP, tools=[price, hold], hooks=Hooks(after_tool=broken))
    assert ran == [1] and "stopped at its call of hold" in result.text


def test_an_interrupted_call_stops_its_script(driver, tmp_path, gate):
    agent = writer(RETRY_LOOP, tools=[price, gate.hold])
    session = driver.session(agent, store=tmp_path / "agent.db")
    session.send("go")
    gate.reached()
    copy = session.fork()
    assert copy.resume().text == "done"
    assert outcomes(copy) == ["interrupted"]
    assert [each.error for each in nested_results(copy)] == ["interrupted"]


def test_open_calls_and_questions_end_with_their_script(concurrent, gate):
    def fail() -> None:
        gate.reached()
        raise ToolError("no")

    code = "import asyncio\nawait asyncio.gather(hold(), pay(1), fail())"
    agent = writer(code, tools=[gate.hold, pay, fail], policy=Policy(ask=["pay"]))
    session = concurrent.session(agent)
    assert (session.run("go").text, session.questions) == ("done", [])
    (result,) = results(session)
    assert "line 2" in result.text and "RuntimeError: no" in result.text
    assert "- hold({}): The call started, but its script ended" in result.text
    assert '- pay({"cents":1}): The call did not run' in result.text
    check(session)


def test_a_cancel_ends_a_script_and_says_what_had_finished(anywhere):
    session = anywhere.session(writer(SHOPPING, policy=Policy(ask=["pay"])))
    session.run("go")
    session.cancel()
    (result,) = results(session)
    assert (result.error, session.questions) == ("cancelled", [])
    assert result.text.count("): ok") == 2
    check(session)


@pytest.mark.parametrize(
    "code",
    [
        "pay(1)\n2",
        "later = pay(1)\nawait price('a')",
        "import asyncio\ntask = asyncio.create_task(pay(1))\n2",
        "async def settle(n): await pay(n)\ndone = [settle(n) for n in range(3)]",
        "import asyncio\nasync def settle(): await pay(1)\ntask = asyncio.create_task(settle())",
    ],
)
def test_a_call_that_is_never_awaited_is_an_error_and_does_not_run(anywhere, code):
    session = anywhere.session(writer(code))
    session.run("go")
    (result,) = results(session)
    assert result.error == "failed" and "awaited" in result.text
    assert "pay" not in [each.name for each in published(session, ToolCall)]


def test_calls_that_a_failed_gather_leaves_open_were_awaited(anywhere):
    code = """
        import asyncio
        async def audit():
            await price("a")
            raise ValueError
        try:
            await asyncio.gather(audit(), pay(1))
        except ValueError:
            print("caught")
    """
    (session := anywhere.session(writer(code, policy=Policy(ask=["pay"])))).run("go")
    (result,) = results(session)
    assert result.error is None and "caught" in result.text and "did not run" in result.text


class ReadTimeout(Exception):
    """As an HTTP client's, it is no `TimeoutError`."""


class BankTimeout(ToolError):
    """A tool's own error can be a time-out too."""


@pytest.mark.slow
@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize(
    ("ending", "kind", "words"),
    [
        (TimeoutError("no reply"), "timeout", "no reply. It may or may not"),
        (ReadTimeout(), "timeout", "ReadTimeout"),
        (BankTimeout("no reply"), "timeout", "no reply. It may or may not"),
        (object(), "interrupted", "JSON cannot hold"),
    ],
)
def test_a_retry_loop_cannot_repeat_a_call_that_gave_up_waiting_or_lost_its_result(
    anywhere, ending, kind, words, repeatable
):
    charges = []

    @tool(repeatable=repeatable)
    def charge():
        charges.append(1)
        if isinstance(ending, Exception):
            raise ending
        return ending

    code = "for _ in range(3):\n  try: await charge()\n  except Exception: pass"
    (session := anywhere.session(writer(code, tools=[charge]))).run("go")
    (result,) = results(session)
    assert (len(charges), result.error) == ((3, None) if repeatable else (1, kind))
    assert repeatable or words in result.text
    check(session)


def caused(error, cause):
    error.__cause__ = cause
    return error


def http_error(status):
    return httpx2.HTTPStatusError("no", request=None, response=httpx2.Response(status))


@pytest.mark.parametrize(
    ("error", "is_in_doubt"),
    [
        (ConnectionResetError(), True),
        (httpx2.RemoteProtocolError("disconnected"), True),
        (httpx2.ReadError(""), True),
        (http_error(504), True),
        (caused(ToolError("slow"), TimeoutError()), True),
        (ExceptionGroup("", [ValueError(), TimeoutError()]), True),
        (asyncio.CancelledError(), True),
        (SystemExit(1), True),
        (http_error(402), False),
        (caused(ConnectionError(), ConnectionRefusedError()), False),
        (caused(ToolError("declined"), KeyError()), False),
    ],
)
def test_nor_one_that_was_cut_off_in_another_way(driver, error, is_in_doubt):
    charges = []

    def charge():
        charges.append(1)
        raise error

    code = "for _ in range(2):\n  try: await charge()\n  except Exception: pass"
    (result,) = run(driver, code, tools=[charge])
    assert (len(charges), result.error) == ((1, "interrupted") if is_in_doubt else (2, None))
    assert ("may or may not" in result.text) is is_in_doubt


@pytest.mark.parametrize("repeatable", [False, True])
def test_nor_an_agent_that_paid_and_then_failed(anywhere, repeatable):
    turn = ScriptedTurn().tool_call("pay", {"cents": 1}).fail("quota")
    clerk = tool(scripted(turn, name="clerk", tools=[pay]).as_tool(), repeatable=repeatable)
    code = "for _ in range(2):\n  try: await clerk('go')\n  except Exception: pass"
    (session := anywhere.session(writer(code, tools=[clerk]))).run("go")
    payments = [each for each in published(session, ToolCall) if each.name == "pay"]
    assert (len(payments), results(session)[0].error) == (
        (2, None) if repeatable else (1, "failed")
    )
    check(session)


UNTIL_PAID = """
    for _ in range(2):
        task = (await charge())["task_id"]
        if (await wait_task(task))["status"] == "completed": break
"""


@pytest.mark.parametrize(
    ("ending", "charges"),
    [
        (ReadTimeout(), 1),
        (object(), 1),
        (ToolError("no"), 2),
        (ToolError("an earlier charge may or may not have taken effect"), 2),
    ],
)
def test_nor_a_background_call_that_it_waits_for(anywhere, ending, charges):
    @tool(background=True)
    def charge():
        if isinstance(ending, Exception):
            raise ending
        return ending

    (session := anywhere.session(writer(UNTIL_PAID, tools=[charge]))).run("go")
    assert [each.in_doubt for each in session.tasks] == [charges == 1] * charges
    check(session)


def test_nor_a_function_that_its_call_spawned_and_whose_result_is_lost(driver):
    def charge(ctx: ToolContext) -> dict[str, str]:
        return {"task_id": ctx.spawn(lambda: object()).id}

    (session := driver.session(writer(UNTIL_PAID, tools=[charge], tasks=True))).run("go")
    assert [each.in_doubt for each in session.tasks] == [True]
    check(session)


@pytest.mark.slow
def test_no_crash_makes_a_script_start_a_background_call_again():
    charges = []
    charge = tool(lambda: charges.append(1), name="charge", background=True)
    code = """
        import asyncio
        while True:
            task = (await charge())["task_id"]
            ends = await asyncio.gather(wait_task(task), wait_task(task), clerk("go"))
            if ends[0]["status"] == "completed": break
    """

    def is_sound(simulation):
        assert len(charges) <= 1
        assert not any("(clerk) is now" in each.text for each in simulation.machine.messages)

    clerk = scripted(ScriptedTurn().text("hello"), name="clerk").as_tool()
    simulate_crashes(writer(code, tools=[charge, clerk]), "go", reset=charges.clear, check=is_sound)


def test_a_payment_among_many_look_ups_is_not_clipped_out_of_a_failure(driver):
    code = """
        import asyncio
        await asyncio.gather(*[price("a" * 50) for _ in range(20)])
        await pay(7)
        await asyncio.gather(*[price("a" * 50) for _ in range(20)])
        raise ValueError
    """
    session = driver.session(writer(code, limits=Limits(max_result_bytes=1000)))
    session.run("go")
    assert results(session)[0].text.endswith('- pay({"cents":7}): ok\n- price, 40 times: ok')
    check(session)


def test_nested_results_are_not_clipped_and_are_kept_in_the_archive(anywhere):
    big = tool(lambda: "x" * 5000, name="big")
    agent = writer("len(await big())", tools=[big], limits=Limits(max_result_bytes=100))
    session = anywhere.session(agent)
    session.run("go")
    (result,) = results(session)
    record = replay(session.recording()).machine.script(result.call_id)
    assert (result.text, record.results[1].text) == ("5000", "x" * 5000)


def test_some_tools_are_only_for_scripts_and_some_never(anywhere):
    turn = ScriptedTurn().tool_calls(
        ("price", {"sku": "a"}),
        script("await price('a')"),
        ("pay", {"cents": 1}),
        script("await pay(1)"),
    )
    agent = scripted(turn, tools=[price, pay], scripts=Scripts(only=["pri*"], never=["pay"]))
    session = anywhere.session(agent)
    session.run("go")
    assert outcomes(session) == ["unknown_tool", "100", "paid 1", "failed"]
    assert "only in a script" in results(session)[0].text
    offered = {each.name: each.description for each in agent.model.requests[0].tools}
    assert list(offered) == ["pay", "run_script"]
    assert offered["run_script"].endswith(
        'async def price(sku: str) -> int:\n    """Look up a price in cents."""'
    )


def test_a_script_calls_a_searchable_tool_but_not_one_that_is_off(anywhere):
    tools = [tool(price, availability="searchable"), tool(pay, availability="off")]
    found, off = run(anywhere, "await price('tea')", "await pay(1)", tools=tools)
    assert (found.text, off.error) == ("300", "failed")


def test_a_script_gathers_sub_agents_one_of_which_needs_an_approval(anywhere):
    helper = writer("await pay(5)", name="helper", policy=Policy(ask=["pay"]))
    quiet = scripted(ScriptedTurn().text("hello"), name="quiet")
    code = """
        import asyncio
        runs = await asyncio.gather(*[agent_run(name, "go") for name in ["helper", "quiet"]])
        [each["assistant"] for each in runs]
    """
    session = anywhere.session(writer(code, subagents=[helper, quiet]))
    (question,) = session.run("go").questions
    session.answer(question.id, True)
    session.resume()
    assert outcomes(session) == ['["done","hello"]']
    check(session)


def test_a_script_starts_a_background_tool_and_waits_for_it(anywhere):
    code = "(await wait_task((await price('tea'))['task_id']))['result']"
    (result,) = run(anywhere, code, tools=[tool(price, background=True)])
    assert result.text == "300"


def test_a_nested_call_can_give_the_turns_output(anywhere):
    def submit(ctx: ToolContext) -> None:
        ctx.finish({"n": 1})

    assert anywhere.session(writer("await submit()", tools=[submit])).run("go").output == {"n": 1}


def test_results_are_delivered_again_in_the_order_in_which_they_arrived(driver):
    second_is_in = threading.Event()
    first = tool(lambda: second_is_in.wait(PATIENCE) and "first", name="first")
    second = tool(lambda: "second", name="second")

    def note(text: str) -> None:
        second_is_in.set()

    code = """
        import asyncio
        order = []
        async def follow(call):
            order.append(await call)
            await note(order[-1])
        await asyncio.gather(follow(first()), follow(second()))
        await pay(1)
        order
    """
    agent = writer(code, tools=[first, second, note, pay], policy=Policy(ask=["pay"]))
    session = driver.session(agent)
    (question,) = session.run("go").questions
    copy = session.fork()  # which has no interpreter
    copy.answer(question.id, True)
    copy.resume()
    assert outcomes(copy) == ['["second","first"]']
