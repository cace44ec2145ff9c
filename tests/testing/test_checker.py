"""The checker passes what the machine does, and each of its checks can fail."""

import ast
from pathlib import Path

import pytest
from attrs import evolve

import lash_py.testing
from lash_py import (
    AgentSpec,
    Allow,
    AssistantMessage,
    Deny,
    GoalStatus,
    History,
    Limits,
    Notice,
    Policy,
    Recording,
    Task,
    ToolCall,
    ToolResult,
    ToolSpec,
    TurnResult,
    TurnStatus,
    Usage,
    UserMessage,
    requests,
)
from lash_py import effects as fx
from lash_py import events as ev
from lash_py.testing import Checker, InvariantViolation, check_recording
from tests.support.by_hand import ByHand, call

TOOLS = [
    ToolSpec("add"),
    ToolSpec("pay"),
    ToolSpec("build", background=True),
    ToolSpec("ask", external=True),
]
SPEC = AgentSpec(
    tools=TOOLS, policy=Policy(ask=["pay"]), goals=True, subagents=[AgentSpec(name="helper")]
)
CASES = {}


class Forger(ByHand):
    """Drives a true session up to a point, and then shows the checker effects that are false."""

    def __init__(self, **changes):
        super().__init__(evolve(SPEC, **changes))

    def calling(self, *names):
        self.prompt(key="k")
        self.reply(*map(call, names))
        return self

    def forge(self, event, change):
        self.checker.observe(event, change(self.machine.handle(event, self.now)))

    def add(self, *extra):
        """Show the checker `extra`, as the effects of an event that means nothing to it."""
        self.checker.observe(ev.GoalCleared(), extra)

    def replying(self, *parts):
        return ev.ModelReplied(self.newest(fx.CallModel).id, AssistantMessage(parts, Usage(10, 1)))

    def finishing(self):
        return ev.ToolFinished(self.newest(fx.CallTool).id, "ok")

    def first_call(self):
        return self.machine.messages[1].calls[0]


def without(kind):
    return lambda caused: [e for e in caused if not isinstance(getattr(e, "item", e), kind)]


def changing(kind, change):
    """Apply `change` to each effect, or value of an effect, that is a `kind`."""

    def one(effect):
        for name in "item", "request", "goal", "task":
            if isinstance(value := getattr(effect, name, None), kind):
                return evolve(effect, **{name: change(value)})
        return change(effect) if isinstance(effect, kind) else effect

    return lambda caused: [one(each) for each in caused]


def setting(kind, **values):
    return changing(kind, lambda value: evolve(value, **values))


def requesting(change):
    return changing(lash_py.ModelRequest, lambda r: evolve(r, messages=change(list(r.messages))))


def case(words):
    return lambda forgery: CASES.setdefault(words, forgery)


@case("q1 is not dated as its rules say")
def undated():
    s = Forger().calling("pay")
    undate = setting(lash_py.Question, asked_at=None)
    ask = changing(fx.Ask, lambda each: fx.Ask(evolve(each.question, asked_at=None)))
    s.forge(ev.Checked(s.newest(fx.Check).id, lash_py.Allow()), lambda made: ask(undate(made)))


def started(**changes):
    s = Forger(**changes)
    s.prompt(key="k")
    return s


def second_request(change, **changes):
    s = Forger(**changes).calling("add")
    s.forge(s.finishing(), change)


def first_reply(change, *parts):
    s = started()
    s.forge(s.replying(*parts or ["done"]), change)


def runs_anyway(s, call=None):
    s.add(fx.CallTool(99, call or s.first_call()))


def with_goal(**changes):
    s = Forger()
    s.send(ev.GoalSet("work", token_budget=1000))
    s.add(fx.UpdateGoal(evolve(s.machine.goal, **changes)))
    return s


def building():
    s = Forger().calling("build")
    s.ask("t1", requests.Spawn())
    return s


def ended_task(**changes):
    s = Forger().calling("build")
    s.send(ev.TaskFinished("t1"))
    return s, evolve(s.machine.task("t1"), **changes)


def keeping(kinds):
    return lambda caused: [e for e in caused if isinstance(e, kinds)]


DONE = TurnResult(TurnStatus.COMPLETED)
CASES |= {
    "effect id 1 came after": lambda: started().add(fx.StartTimer(1, 0)),
    "is not pending": lambda: started().add(fx.Abort(7)),
    "answers no open request": lambda: started().add(fx.Respond(1)),
    "is not owed a result": lambda: started().add(fx.Return(("k", "k"), DONE)),
    "waiting for no question": lambda: started().add(fx.Return((), TurnResult(TurnStatus.WAITING))),
    "started work after its end": lambda: Forger().add(fx.CallTool(1, ToolCall("add"))),
    "ended twice": lambda: first_reply(lambda caused: caused + caused[1:2]),
    "ended `waiting`": lambda: first_reply(setting(TurnResult, status=TurnStatus.WAITING)),
    "in flight": lambda: started().add(fx.Publish(DONE)),
    "began before turn 1": lambda: started().add(fx.Publish(Notice("x"), turn=2)),
    "were not told of the questions": lambda: first_reply(without(fx.Return), call("ask")),
    "the turn of .* has nothing left": lambda: second_request(without(fx.CallModel)),
    "never got a result": lambda: first_reply(without(fx.Return)),
    "the active goal has nothing": lambda: Forger().forge(ev.GoalSet("x"), keeping(fx.UpdateGoal)),
    "task .* has nothing left": lambda: Forger().add(fx.UpdateTask(Task("t1"))),
    "the model was called before": lambda: second_request(without(ToolResult)),
    "is no open call": lambda: second_request(lambda caused: caused[:1] + caused),
    "ran, but is no open call": lambda: runs_anyway(started(), ToolCall("add", id="x")),
    "ran before it was approved": lambda: runs_anyway(Forger().calling("pay")),
    "before the hooks had seen it": lambda: runs_anyway(Forger(gates=["call"]).calling("add")),
    "ran again, and add is not repeatable": lambda: runs_anyway(Forger().calling("add")),
    "call id ''": lambda: started().add(fx.Publish(ToolCall("add"))),
    "the turn ended before": lambda: (
        Forger().calling("pay").add(fx.Publish(evolve(DONE, usage=Usage(10, 1))))
    ),
    "a result that is not its own": lambda: second_request(setting(ToolResult, content="other")),
    "an empty reply was sent": lambda: second_request(
        requesting(lambda sent: [*sent, AssistantMessage("")])
    ),
    "is out of place": lambda: second_request(requesting(lambda sent: [*sent, sent[-1]])),
    "a request has no result for": lambda: second_request(requesting(lambda sent: sent[:-1])),
    "has no result for .'call_1": lambda: second_request(
        requesting(lambda sent: [*sent[:-1], Notice("x"), sent[-1]])
    ),
    "did not stay the same": lambda: second_request(setting(lash_py.ModelRequest, tools=())),
    "earlier messages changed": lambda: second_request(
        requesting(lambda sent: [UserMessage("other"), *sent[1:]])
    ),
    "differs from what was said": lambda: Forger().forge(
        ev.Prompted("go"), requesting(lambda _: History([UserMessage("other")]))
    ),
    "may call tools after 1": lambda: second_request(
        setting(lash_py.ModelRequest, tool_choice="auto"), limits=Limits(max_model_calls=1)
    ),
    "unscreened, or twice": lambda: Forger(gates=["prompt"]).forge(
        ev.Prompted("go"), lambda _: [fx.Publish(UserMessage("go"))]
    ),
    "never entered the history": lambda: Forger().forge(ev.Prompted("go"), lambda _: []),
    "was spawned after its end": lambda: started().add(fx.SpawnTask(Task("t9"))),
    "t2 ran twice at once": lambda: (s := building()).add(s.newest(fx.SpawnTask)),
    "went from completed to running": lambda: (pair := ended_task(status="running"))[0].add(
        fx.UpdateTask(pair[1])
    ),
    "more than 0 tasks": lambda: started(limits=Limits(max_tasks=0)).add(fx.UpdateTask(Task("t1"))),
    "t1 ended, but runs on": lambda: building().forge(
        ev.TaskCancelled("t1"), without(fx.CancelTask)
    ),
    "outlived the cancel of": lambda: building().forge(ev.TaskCancelled("t1"), lambda c: c[:3]),
    "the root is in a turn after": lambda: started().forge(ev.TurnCancelled(), lambda _: []),
    "a turn of r1 reports": lambda: first_reply(setting(TurnResult, usage=Usage(20, 2))),
    "a new goal has tokens": lambda: with_goal(goal_id="other", tokens_used=5),
    "the goal lost time": lambda: with_goal(time_used_seconds=-1),
    "a goal that it had not read": lambda: with_goal(objective="new", status=GoalStatus.COMPLETE),
    "charged 7 tokens, not 0": lambda: with_goal(tokens_used=7),
    "active with its budget spent": lambda: with_goal(token_budget=0),
    "became active by itself": lambda: (s := with_goal(status=GoalStatus.PAUSED)).add(
        fx.UpdateGoal(s.machine.goal)
    ),
    "budget_limited goal became paused": lambda: (
        s := with_goal(status=GoalStatus.BUDGET_LIMITED)
    ).add(fx.UpdateGoal(evolve(s.machine.goal, status=GoalStatus.PAUSED))),
    "the machine's pending effects": lambda: started().checker.compare(Forger().machine),
    "call_1 ended, but runs on": lambda: (
        Forger().calling("add").forge(ev.TurnCancelled(), without(fx.Abort))
    ),
    "had started, but is not said to": lambda: (
        Forger().calling("add").forge(ev.TurnCancelled(), setting(ToolResult, content="not run"))
    ),
}


@case("a late ToolFinished had effects")
def _():
    s = Forger().calling("add")
    s.send(event := s.finishing())
    s.forge(event, lambda _: [fx.Publish(Notice("again"))])


@case("which has ended, was served")
def _():
    s = Forger().calling("add")
    s.send(event := s.finishing())
    s.forge(ev.Requested(event.id, requests.Spawn()), setting(fx.Respond, error=None))


@case("ended with a request unanswered")
def _():
    s = Forger().calling("add")
    s.ask(s.newest(fx.CallTool).id, requests.Complete([UserMessage("x")]))
    s.forge(s.finishing(), without(fx.Respond))


@case("a policy denies add")
def _():
    s = started(policy=Policy(deny=["a*"]))
    s.forge(s.replying(call("add")), lambda c: [*c[:2], fx.CallTool(9, c[1].item)])


@case("though it was refused")
def _():
    s = Forger(gates=["call"]).calling("add")
    check = s.newest(fx.Check)
    s.forge(ev.Checked(check.id, Deny()), lambda _: [fx.CallTool(9, check.subject)])


@case("more than 1 calls")
def _():
    s = Forger(limits=Limits(max_parallel_calls=1)).calling("add", "add")
    runs_anyway(s, s.machine.messages[1].calls[1])


@case("call_1 ran twice at once")
def _():
    runs_anyway(Forger(tools=[ToolSpec("add", repeatable=True)]).calling("add"))


@case("call_2 did not wait for call_1")
def _():
    s = Forger(tools=[ToolSpec("add", serial=True)]).calling("add", "add")
    runs_anyway(s, s.machine.messages[1].calls[1])


@case("got the result of another turn")
def _():
    started().forge(ev.Prompted("next", key="queued"), lambda _: [fx.Return(("queued",), DONE)])


@case("the model was not told")
def _():
    s = Forger().calling("add")
    s.checker.observe(ev.Triggered("news"), [])
    s.finish()


@case("t1 ran again, and is not repeatable")
def _():
    s = Forger().calling("build")
    s.forge(ev.Recovered(), lambda _: [fx.SpawnTask(evolve(s.machine.task("t1"), launches=2))])


@case("ended in mid-turn")
def _():
    s = started()
    s.reply(call("agent_run", agent_id="helper", prompt="x", background=True))
    s.forge(ev.TaskCancelled("t1"), keeping(fx.UpdateTask))


@case("the goal is active after a cancel")
def _():
    with_goal().forge(ev.TurnCancelled(), without(fx.UpdateGoal))


@case("outlived a cancel of everything")
def _():
    started().forge(ev.TurnCancelled(), lambda caused: [*caused, fx.StartTimer(9, 0)])


@case("the owner of .* was not told")
def _():
    s = Forger().calling("build", "add")
    s.checker.observe(ev.TaskFinished("t1"), [fx.UpdateTask(ended_task()[1])])
    s.finish()


@case("two notices end t1")
def _():
    s, _ = ended_task()
    s.reply("done")
    s.add(fx.Publish(s.machine.messages[-1], turn=2))


@case("the rules went back")
def _():
    started().checker.observe(ev.RulesChanged(1), [])


@case("a change of rules had effects")
def _():
    started().forge(ev.RulesChanged(), lambda caused: [fx.StartTimer(9, 0)])


@case("work that never began had effects")
def _():
    started().forge(ev.Unstarted([1]), lambda caused: [fx.StartTimer(9, 0)])


@case("began again after three crashes")
def _():
    s = started()
    s.send(crash := ev.Recovered(crashed=True))
    s.send(crash)
    again = evolve(s.newest(fx.CallModel), id=9)
    s.forge(crash, lambda _: [again])


@case("was sent again, and began a turn")
def _():
    s = Forger().calling("ask")
    s.forge(ev.Prompted("go", key="k"), lambda _: [fx.Publish(UserMessage("go"))])


@case("would wait for a closed question")
def _():
    s = Forger().calling("ask")
    stale = s.machine.result("k")
    s.send(ev.Answered("q1", "yes"))

    class Stale(lash_py.Machine):
        __slots__ = ()

        def result(self, key=None):
            return stale

    s.checker.compare(s.machine)
    s.machine.__class__ = Stale
    s.checker.compare(s.machine)


def costing(s, cost, *parts):
    reply = AssistantMessage(parts, Usage(10, 1, cost=cost))
    return ev.ModelReplied(s.newest(fx.CallModel).id, reply)


@case("may call tools at a cost of 2 of 1")
def _():
    s = Forger(limits=Limits(max_cost=1))
    s.prompt(key="k")
    s.send(costing(s, 2, call("add")))
    s.forge(s.finishing(), setting(lash_py.ModelRequest, tool_choice=lash_py.ToolChoice.AUTO))


@case("the session has Usage")
def _():
    s, dearer = started(), started()
    s.send(costing(s, 1, "Done."))
    dearer.send(costing(dearer, 2, "Done."))
    s.checker.compare(dearer.machine)


@case("the goal has cost 0, not 1")
def _():
    s = Forger()
    s.send(ev.GoalSet("work", cost_budget=5))
    s.forge(costing(s, 1, call("add")), setting(lash_py.Goal, cost_used=0))


@case("a malformed reply has calls")
def _():
    first_reply(setting(AssistantMessage, finish="malformed"), call("add"))


@case("add is switched off")
def _():
    s = Forger().calling("add")
    s.ask(s.newest(fx.CallTool).id, requests.OfferTools(withdraw=["add"]))
    runs_anyway(s)


def checking(gate, **changes):
    s = started(gates=[gate], **changes)
    if gate == "answer":
        s.reply("secret")
    return s, s.newest(fx.Check).id


@case("TurnResult.*secret.* did not pass")
def _():
    s, _ = checking("answer")
    s.forge(ev.TurnCancelled(), setting(TurnResult, text="secret"))


@case("WAITING.* did not pass")
def _():
    s = Forger(gates=["answer"]).calling("pay")
    leak = changing(fx.Return, lambda each: evolve(each, result=evolve(each.result, text="x")))
    s.forge(ev.Checked(s.newest(fx.Check).id, Allow()), leak)


@case("a denial ended a turn as")
def _():
    s, id = checking("answer")
    s.forge(ev.Checked(id, Deny(final=True)), setting(TurnResult, denied_by=None))


@case("outlived its last denial")
def _():
    s, id = checking("answer")
    s.checker.observe(ev.Checked(id, Deny(final=True)), s.machine.handle(ev.Checked(id, Deny()), 0))


@case("was shown unpassed")
def _():
    s = started(gates=["answer"], holds_text=True)
    s.forge(s.replying("secret"), setting(AssistantMessage, parts=["secret"]))


@case("the output .* was shown")
def _():
    s = started(gates=["answer"], holds_text=True, output_schema={})
    s.forge(s.replying(call("finish")), setting(ToolCall, arguments="{}"))


@case("was not checked$")
def _():
    unchecked = changing(fx.Check, lambda check: fx.CallModel(check.id, check.subject))
    Forger(gates=["request"]).forge(ev.Prompted("go"), unchecked)


@case("effect 2 was denied")
def _():
    s, id = checking("request")
    s.checker.observe(ev.Checked(id, Deny()), s.machine.handle(ev.Checked(id, Allow()), 0))


@case("is not as the hooks left it")
def _():
    s, id = checking("request")
    s.forge(ev.Checked(id, Allow()), setting(lash_py.ModelRequest, instructions="other"))


@case("it has no messages")
def _():
    s, id = checking("request")
    empty = (check := s.newest(fx.Check)).subject.replace(messages=[])
    s.checker.observe(
        ev.Checked(id, Allow(), revision=check.revise(empty)), [fx.CallModel(2, empty)]
    )


@case("a generation changed")
def _():
    s, id = checking("request")
    s.send(ev.Checked(id, Allow()))
    s.reply(call("add"))
    s.finish()
    check = s.newest(fx.Check)
    revision = check.revise(check.subject.replace(instructions="other"))
    s.forge(
        ev.Checked(check.id, Allow(), revision=revision),
        setting(lash_py.ModelRequest, generation=1),
    )


def reminding(**when):
    s = Forger()
    s.send(ev.Scheduled("Look.", **when))
    return s


@case("no alarm is set for the time of")
def _():
    Forger().forge(ev.Scheduled("Look.", at=900), without(fx.SetAlarm))


@case("still wait for it")
def _():
    reminding(at=900).forge(ev.AlarmRang(900), lambda caused: [])


@case("t1 fired before its time")
def _():
    s = reminding(at=900)
    s.add(fx.UpdateTask(evolve(s.machine.tasks[0], status="completed")))


@case("t1 is to fire again at once")
def _():
    reminding(at=900, every=60).forge(ev.AlarmRang(900), setting(Task, due_at=899.0))


@case("t1 repeats too often")
def _():
    Forger().forge(ev.Scheduled("Look.", every=60), setting(Task, every=1.0))


@case("1 reminders were set")
def _():
    Forger(limits=Limits(max_reminders=0)).add(fx.UpdateTask(Task("t1", reminder="Look.")))


def rewinding(change, *names):
    s = Forger().calling(*names)
    s.forge(ev.RewindRequested(1), change)
    return s


@case("had run, and the rewind does not say so")
def _():
    rewinding(setting(lash_py.Rewound, calls=()), "add")


@case("outlived the rewind of their turn")
def _():
    rewinding(without(fx.UpdateTask), "build")


@case("0 steps tell of a rewind")
def _():
    rewinding(without(lash_py.Rewound), "add")


@case("were taken back twice")
def _():
    s = Forger().calling("add")
    turns = s.machine.turns
    s.send(ev.RewindRequested(1))
    s.forge(ev.RewindRequested(1), setting(lash_py.Rewound, turns=tuple(turns)))


@case("a rewind began a turn")
def _():
    s = Forger()
    s.prompt()
    first = s.newest(fx.CallModel)
    another = fx.CallModel(9, evolve(first.request, turn=2, messages=History()))
    s.forge(ev.RewindRequested(1), lambda made: [*made, another])


@case("the goal is active after a rewind")
def _():
    s = Forger()
    s.send(ev.GoalSet("tidy up"))
    s.forge(ev.RewindRequested(1), without(fx.UpdateGoal))


@case("the request of r1 differs from what was said")
def _():
    s = Forger()
    for text in "kept", "taken back":
        s.prompt(text)
        s.reply("ok")
    s.send(ev.RewindRequested(2))
    s.forge(ev.Prompted("new"), requesting(lambda sent: History([sent[0], sent[-1]])))


@case("ran in a run without add")
def _():
    s = Forger().calling("add")
    asked = ev.Requested(s.newest(fx.CallTool).id, requests.StartRun("agent", "go"))
    narrowed = evolve(asked, request=evolve(asked.request, tools=["pay"]))
    s.checker.observe(narrowed, s.machine.handle(asked, s.now))
    s.reply(call("add"))


def scripting(*names, **changes):
    """Give a session whose script has made these calls."""
    s = started(scripts=lash_py.Scripts(only=["ask"]), **changes)
    s.reply(call("run_script", code="..."))
    if names:
        s.send(ev.ScriptRan(s.newest(fx.RunScript).id, list(map(call, names))))
    return s


@case("call_1 ran from the wrong place")
def _():
    s = started(scripts=lash_py.Scripts(only=["add"]))
    made = ToolCall("add", "{}", id="call_1")
    s.forge(s.replying(call("add")), lambda caused: [*caused[:2], fx.CallTool(9, made)])


@case("call_7 has ended")
def _():
    scripting().add(fx.RunScript(9, "call_7"))


@case("call_1 ran twice at once$")
def _():
    scripting().add(fx.RunScript(9, "call_1"))


@case(r"call_1 got \[\], not \[1\]")
def _():
    s = scripting("add")
    s.forge(s.finishing(), setting(fx.RunScript, delivered=()))


@case("no script asked for call_1.1")
def _():
    s = scripting()
    s.forge(ev.ScriptRan(s.newest(fx.RunScript).id, [call("add")]), setting(ToolCall, name="pay"))


@case("outlived their script")
def _():
    scripting("add").add(fx.Publish(ToolResult("call_1", "done")))


@case("went on after an interruption")
def _():
    scripting("add").forge(
        ev.Recovered(), lambda caused: [caused[0], fx.RunScript(9, "call_1", delivered=(1,))]
    )


@case("t1 is wrongly marked")
def _():
    failed = ev.TaskFailed("t1", "No reply.", in_doubt=True)
    scripting("build").forge(failed, setting(Task, in_doubt=False))


@case("a script read of t1, which is in doubt")
def _():
    s = scripting("build")
    s.send(ev.TaskFailed("t1", "No reply.", in_doubt=True))
    waits = ev.ScriptRan(s.newest(fx.RunScript).id, [call("wait_task", task_id="t1")])
    s.forge(waits, setting(ToolResult, error=None, content='{"task_id":"t1"}'))


@case(r"call_1.1 did not wait for \['call_2'\]")
def _():
    s = started(scripts=lash_py.Scripts(), tools=[ToolSpec("add"), ToolSpec("write", serial=True)])
    s.reply(call("run_script", code="..."), call("add"))
    ran = ev.ScriptRan(s.newest(fx.RunScript).id, [call("write")])
    s.forge(ran, lambda caused: [*caused, fx.CallTool(9, caused[0].item)])


@pytest.mark.parametrize("words", CASES)
def test_a_forged_session_is_caught(words):
    with pytest.raises(InvariantViolation, match=words):
        CASES[words]()


def test_every_check_has_a_forgery_that_fails_it():
    package = Path(lash_py.testing.__file__).parent
    checks = {
        (path.name, node.lineno)
        for path in [package / "_checker.py", *(package / "_invariants").glob("*.py")]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "require"
    }
    for forgery in CASES.values():
        try:
            forgery()
        except InvariantViolation as error:
            trace = (error.__context__ or error).__traceback__
            while trace.tb_next.tb_next:
                trace = trace.tb_next
            checks.discard((Path(trace.tb_frame.f_code.co_filename).name, trace.tb_lineno))
    assert not checks


def test_a_violation_names_its_entry():
    s = Forger().calling("add")
    s.finish()
    recording = s.recorder.recording()
    check_recording(recording)
    *good, last = recording.entries
    with pytest.raises(InvariantViolation, match="balanced at entry 3") as caught:
        check_recording(Recording(recording.start, [*good, evolve(last, effects=last.effects[1:])]))
    assert (caught.value.invariant, caught.value.index) == ("balanced", 3)


def test_a_checker_can_start_in_mid_turn():
    s = Forger(gates=["call"]).calling("add", "pay")
    s.checker = Checker(s.machine.snapshot())
    for check in s.pending(fx.Check):
        s.send(ev.Checked(check.id, Allow()))
    s.send(ev.Answered("q1", False))
    s.finish()
    assert s.checker.owed == ("k",)
    s.reply("done")
    assert s.checker.owed == ()
