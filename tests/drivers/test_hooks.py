"""Policies, and the hooks that can tighten them."""

import pytest

from lash_drivers import Agent, Hooks, ToolError, tool
from lash_drivers.testing import FunctionModel, ScriptedTurn
from lash_py import Allow, Deny, NeedsApproval, Policy, TurnFailed, replay
from tests.support.behaviour import add, echo, outcomes, results, scripted, texts

ADD = ScriptedTurn().tool_call("add", {"a": 1, "b": 1}).text("done")


def broken(*_):
    raise RuntimeError("a bug in the hook")


async def never_awaited(): ...


def test_a_denied_call_never_runs_the_model_is_told_and_the_turn_completes(anywhere):
    ran, names = [], ["fs_read", "fs_rm", "other"]
    tools = [tool(lambda: ran.append(1), name=name) for name in names]
    turn = ScriptedTurn().tool_calls(*[(name, {}) for name in [*names, "list_tasks"]]).text("done")
    policy = Policy(allow=["fs_read", "fs_*"], deny=["fs_r*"], default="deny")
    session = anywhere.session(scripted(turn, tools=tools, policy=policy, tasks=True))
    assert session.run("go").text == "done"
    assert (outcomes(session), ran) == (["null", "denied", "denied", "denied"], [1])
    assert "does not allow fs_rm" in results(session)[1].text


def test_before_a_turn_hooks_refuse_rewrite_or_add_a_notice(anywhere):
    def screen(ctx, prompt):
        return Deny("be polite") if prompt.text == "rude" else prompt.text.replace("4111", "****")

    async def remind(ctx, prompt):
        return Allow(notice=f"{ctx.session_id} said {prompt.text}")

    hooks = [Hooks(before_turn=screen), Hooks(before_turn=remind)]
    session = anywhere.session(Agent(FunctionModel(echo), hooks=hooks))
    with pytest.raises(TurnFailed, match="be polite"):
        session.run("rude")
    session.run("card 4111")
    assert texts(session.messages)[:2] == ["card ****", "s said card ****"]
    assert replay(session.recording()).ok


def test_before_a_tool_a_hook_decides_by_valid_arguments(anywhere):
    def judge(ctx, call):
        return {1: None, 2: Deny("too big"), 3: NeedsApproval("odd")}[call.parse()["a"]]

    turn = ScriptedTurn().tool_calls(*[("add", {"a": a, "b": 0}) for a in (1, 2, 3, "x")])
    session = anywhere.session(scripted(turn, tools=[add], hooks=Hooks(before_tool=judge)))
    (question,) = session.run("go").questions
    assert (question.text, question.call.parse()["a"]) == ("odd", 3)
    session.answer(question.id, True)
    session.resume()
    assert outcomes(session) == ["1", "denied", "3", "invalid_arguments"]


@pytest.mark.parametrize(
    ("policy", "status"), [(Policy.deny_all(), "completed"), (Policy(ask=["add"]), "waiting")]
)
def test_a_hook_cannot_loosen_the_policy(driver, policy, status):
    hooks = Hooks(before_tool=lambda ctx, call: Allow())
    session = driver.session(scripted(ADD, tools=[add], policy=policy, hooks=hooks))
    assert session.run("go").status == status
    assert "2" not in outcomes(session)


def test_the_first_deny_wins(driver):
    verdicts = NeedsApproval(), Allow(), Deny("first"), Deny("second")
    hooks = [Hooks(before_tool=lambda ctx, call, given=each: given) for each in verdicts]
    (session := driver.session(scripted(ADD, tools=[add], hooks=hooks))).run("go")
    assert texts(results(session)) == ["The call was denied: first"]


@pytest.mark.parametrize(
    "hooks",
    [
        Hooks(before_tool=broken),
        Hooks(before_tool=lambda ctx, call: "allow"),
        Hooks(before_tool=lambda ctx, call: Allow(prompt="only for prompts")),
        Hooks(before_tool=lambda ctx, call: never_awaited()),
        Hooks(after_tool=broken),
    ],
)
def test_a_gate_that_breaks_denies(anywhere, hooks):
    session = anywhere.session(scripted(ADD, tools=[add], hooks=hooks))
    assert session.run("go").text == "done"
    assert outcomes(session) == ["denied"]


def test_after_a_tool_a_hook_redacts_before_the_commit_and_sees_every_result(anywhere):
    seen, secret = [], "hunter" + "2"

    def read(fail: bool) -> str:
        if fail:
            raise ToolError(f"wrong password {secret}")
        return f"password {secret}"

    async def redact(ctx, call, result):
        seen.append((call.name, result.error or ""))
        return result.text.replace(secret, "***")

    calls = ("read", {"fail": False}), ("read", {"fail": True}), ("add", {}), ("nope", {})
    settings = {"hooks": Hooks(after_tool=redact), "policy": Policy(deny=["add"])}
    agent = scripted(ScriptedTurn().tool_calls(*calls), tools=[read, add], **settings)
    (session := anywhere.session(agent)).run("go")
    assert texts(results(session))[:2] == ["password ***", "wrong password ***"]
    assert secret not in session.recording().dumps()
    assert sorted(seen) == sorted((each.name, each.error or "") for each in results(session))


def test_a_final_answer_is_sent_back_until_it_is_accepted(anywhere):
    hooks = Hooks(before_answer=lambda ctx, result: None if "cite" in result.text else Deny("cite"))
    session = anywhere.session(Agent(FunctionModel(echo), hooks=hooks))
    assert session.run("go").text == "Your answer was not accepted: cite"


def test_after_a_turn_observers_have_run_and_one_that_breaks_is_logged(anywhere, caplog):
    seen = []
    hooks = [Hooks(after_turn=broken), Hooks(after_turn=lambda ctx, result: seen.append(result))]
    assert [anywhere.session(Agent(FunctionModel(echo), hooks=hooks)).run("go")] == seen
    assert "a bug in the hook" in caplog.text


def test_an_observer_never_sees_the_next_turn_s_inputs(anywhere, gate):
    seen = []
    hooks = Hooks(after_turn=lambda ctx, result: seen.append(dict(ctx.inputs)))
    turns = ScriptedTurn().tool_call("hold"), ADD
    session = anywhere.session(scripted(*turns, tools=[gate.hold, add], hooks=hooks))
    session.send("first")
    with session.stream("second", inputs={"user": "b"}) as steps:
        gate.open()
        list(steps)
    assert seen == [{}, {}]
