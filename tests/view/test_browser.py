"""The page in Chromium."""

import base64
import json

import pytest
from playwright.sync_api import expect

from lash_drivers.cli import main
from lash_py import (
    AgentSpec,
    Allow,
    Approve,
    AssistantMessage,
    Attachment,
    Limits,
    Machine,
    ModelRequest,
    Opaque,
    Policy,
    Recorder,
    Recording,
    Refuse,
    Retry,
    Thinking,
    ToolCall,
    ToolSpec,
    Usage,
    UserMessage,
    Writes,
    effects,
    events,
    from_data,
    requests,
)
from lash_py.testing import random_walk
from tests.support.viewer import Scene, long_session, rich_session

pytestmark = pytest.mark.services

HOSTILE = "</script><!--<script><img src=x onerror=alert(1)><b>&amp;$style\x00\ud800\u202e"
SPELLED = "</script><!--<script><img src=x onerror=alert(1)><b>&amp;$style␀\\ud800\\u202e"
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")

VISIT_ALL = """async () => {
  for (let at = 0; at <= last; at++) {
    cursor.move(at);
    for (const closed of document.querySelectorAll("details:not([open])")) closed.open = true;
    await new Promise((resolve) => setTimeout(resolve));
  }
}"""


def position_of(kind):
    return next(
        at
        for at, entry in enumerate(rich_session().entries, 1)
        if any(isinstance(each, kind) for each in (entry.event, *entry.effects))
    )


def position(page):
    return int(page.locator("#slider").input_value())


def one_call(arguments, result, *, blobs=None, **spec):
    recorder = Recorder(Machine(AgentSpec(tools=[ToolSpec("get")], **spec), session_id="s"))
    model = recorder.handle(events.Prompted("Go"), 0)[-1]
    reply = AssistantMessage([ToolCall("get", arguments)])
    call = recorder.handle(events.ModelReplied(model.id, reply), 1)[-1]
    recorder.handle(events.ToolFinished(call.id, result), 2)
    return recorder.recording(blobs=blobs)


def test_the_slider_shows_an_event_its_effects_and_the_state_after_it(view):
    page = view(rich_session())
    page.locator("#slider").fill(str(position_of(effects.Ask)))
    expect(page.locator("#event .heading b")).to_have_text("Checked")
    expect(page.locator("#event .effect").first).to_contain_text("Askq1 · May deploy run?")
    for fact in ("Questions · 1", "running · t3", "completed · t1", "of 50,000 tokens", "cart.py"):
        expect(page.locator("#state")).to_contain_text(fact)
    page.locator("#slider").fill("1")
    expect(page.locator("#state h3")).to_have_text(["Pending · 1", "Tokens"])


def test_keys_step_and_jump(view):
    page = view(rich_session(), 0)
    crash, cancel = position_of(events.Recovered), position_of(events.TurnCancelled)
    moves = [
        ("ArrowRight", 1),
        ("j", 2),
        ("k", 1),
        ("Shift+ArrowRight", 11),
        ("Home", 0),
        ("ArrowLeft", 0),
        ("e", position_of(events.ModelFailed)),
        ("m", crash),
        ("]", cancel - 1),
        ("End", cancel),
        ("M", crash),
    ]
    for key, expected in moves:
        page.keyboard.press(key)
        assert position(page) == expected, key
    expect(page.locator("#event .banner")).to_contain_text("Crash")
    expect(page).to_have_url(f"{page.url.partition('#')[0]}#{crash}")
    page.keyboard.press("?")
    expect(page.locator("#keys")).to_be_visible()


def test_a_click_on_a_bar_opens_its_call(view):
    page = view(rich_session())
    point = page.evaluate("""() => {
      const span = spans.find(({ label }) => label === "search_logs");
      const lane = lanes.get(span.lane), box = boxOf(span, lane);
      return { x: box.x + box.width / 2, y: lane.top + box.y + 5 };
    }""")
    page.locator("#lanes").hover(position=point)
    expect(page.locator("#tip")).to_contain_text("search_logscompleted · 4.8s")
    page.locator("#lanes").click(position=point)
    expect(page.locator(".call[open] pre")).to_contain_text(['"since": "14:02"', "1,204 lines"])


def test_zoom_keeps_the_cursor_in_view(view):
    page = view(rich_session(), 3)
    for key in ("+", "+", "+", "End"):
        page.keyboard.press(key)
    assert page.evaluate("[axis.from, axis.to].map((x) => x / axis.extent)") == pytest.approx(
        [7 / 8, 1]
    )


def test_the_conversation_can_be_narrowed_to_one_run(view):
    page = view(rich_session())
    page.locator("#run").select_option("t1")
    expect(page.locator(".assistant .who b")).to_have_text(["log-reader"] * 2)


def test_search_finds_events_and_marks_the_text(view):
    page = view(rich_session(), 0)
    page.keyboard.press("/")
    page.keyboard.type("select ON prices")
    expect(page.locator("#found")).to_have_text("1 found")
    page.keyboard.press("Enter")
    expect(page.locator("#found")).to_have_text("1 / 1")
    expect(page.locator(".assistant mark")).to_have_text("SELECT on prices")
    expect(page.locator(".assistant mark")).to_be_in_viewport()
    page.locator("#query").fill(".*(")
    expect(page.locator("#found")).to_have_text("0 found")


def test_the_page_opens_at_a_divergence_and_shows_the_difference(view):
    page = view(Recording.loads(long_session(3).dumps().replace("sum is 2", "sum is 9", 1)))
    assert position(page) == 5
    expect(page.locator(".banner .removed")).to_contain_text("sum is 2")
    expect(page.locator(".banner .added")).to_contain_text("sum is 9")


@pytest.mark.parametrize(("scheme", "other"), [("light", "dark"), ("dark", "light")])
def test_the_theme_follows_the_system_until_it_is_switched(view, scheme, other):
    page = view(rich_session(), color_scheme=scheme)
    expect(page.locator("html")).to_have_css("color-scheme", scheme)
    page.keyboard.press("t")
    expect(page.locator("html")).to_have_css("color-scheme", other)


def test_a_narrow_window_has_tabs_and_no_sideways_scroll(view):
    page = view(rich_session(), width=380)
    expect(page.locator("#state")).to_be_hidden()
    page.get_by_role("button", name="State").click()
    expect(page.locator("#state")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_recorded_text_stays_text(view):
    tool = ToolSpec("get", HOSTILE)
    spec = AgentSpec(name=HOSTILE, instructions=HOSTILE, tools=[tool], goals=True)
    recorder = Recorder(Machine(spec, session_id=HOSTILE))
    svg = b"<svg xmlns='http://www.w3.org/2000/svg' onload='alert(1)'/>"
    picture = Attachment.of(svg, "image/png", name=HOSTILE)
    named = Attachment("__proto__", HOSTILE)
    model = recorder.handle(events.Prompted([HOSTILE, picture, named]), 0)[-1]
    calls = ToolCall(HOSTILE, HOSTILE), ToolCall("get", json.dumps({HOSTILE: HOSTILE}))
    reply = AssistantMessage([Thinking(HOSTILE), HOSTILE, Opaque(HOSTILE), *calls], model=HOSTILE)
    call = recorder.handle(events.ModelReplied(model.id, reply), 1)[-1]
    writes = Writes({HOSTILE: HOSTILE, "__proto__": 1})
    recorder.handle(events.ToolFinished(call.id, HOSTILE, writes=writes), 2)
    recorder.handle(events.GoalSet(HOSTILE), 3)

    page = view(recorder.recording(blobs={picture.sha256: svg}))
    page.locator("#query").fill("<img src")
    page.evaluate(VISIT_ALL)
    for place in ("#title", ".user .text", ".assistant > .text", "#state .text"):
        expect(page.locator(place)).to_have_text(SPELLED)
    expect(page.locator(".call pre").last).to_have_text(SPELLED)
    assert page.title() == f"{SPELLED} · lash-py"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_the_policy_refuses_markup_and_requests(view):
    page = view(long_session(0))
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")
    assert page.evaluate("fetch('data:,text').then(() => 'fetched', () => 'refused')") == "refused"
    page.close()
    view.faults.clear()


def test_arguments_are_shown_as_they_were_written(view):
    page = view(one_call('{"2":12345678901234567890,"1":1.10,"a":{ },"s":"[,\\""}', "ok"))
    page.locator(".call summary").click()
    laid_out = '{\n  "2": 12345678901234567890,\n  "1": 1.10,\n  "a": { },\n  "s": "[,\\""\n}'
    assert page.locator(".call pre").first.text_content() == laid_out


def test_an_image_is_shown_from_its_blob(view):
    picture = Attachment.of(PIXEL, "image/gif")
    page = view(one_call("{}", [picture], blobs={picture.sha256: PIXEL}))
    page.locator(".call summary").click()
    expect(page.locator(".call img")).to_have_js_property("naturalWidth", 1)


def test_a_result_that_was_cut_for_the_model_can_be_searched_whole(view):
    text = "x" * 50_000 + "needle" + "x" * 50_000
    page = view(one_call("{}", text, limits=Limits(max_result_bytes=200)))
    page.locator("#query").fill("needle")
    expect(page.locator(".call mark")).to_have_text("needle")


def test_a_session_with_no_events_has_a_page(view):
    page = view(Recorder(Machine(AgentSpec(), session_id="new")).recording())
    for key in "jk]mexnz+-0":
        page.keyboard.press(key)
    expect(page.locator("#position")).to_have_text("0 / 0")
    expect(page.locator("#conversation")).to_have_text("Nothing has been said.")


@pytest.mark.parametrize("seed", range(3))
def test_every_position_of_a_generated_session_can_be_shown(view, seed):
    recording = random_walk(seed, steps=60)
    page = view(recording, 0)
    page.evaluate(VISIT_ALL)
    assert position(page) == len(recording.entries)


def test_ten_thousand_events_make_a_small_document(view):
    page = view(long_session(5000))
    page.locator("#query").fill("sum is 2500.")
    page.keyboard.press("Enter")
    assert position(page) == 5001
    expect(page.locator(".call[open]")).to_be_in_viewport()
    page.locator("#conversation").evaluate("(panel) => { panel.scrollTop = 0 }")
    expect(page.locator("#conversation")).to_contain_text("sum is 2465.")
    assert page.locator("*").count() < 3000
    page.locator("#query").blur()
    page.keyboard.press("z")
    assert page.evaluate("axis.to - axis.from") == pytest.approx(12)


# What a model call was sent

GET = ToolSpec("get")
PHOTO = Attachment.of(PIXEL, "image/gif", name="cat.gif")


def call(name, **arguments):
    return ToolCall(name, json.dumps(arguments))


def forked():
    scene = Scene(
        name="lead", instructions="Lead.", tools=[GET], subagents=[AgentSpec(name="aide")]
    )
    scene.prompt("Plan a trip.").reply("To Lima?", usage=Usage(100, 10))
    scene.prompt("Yes.").reply(call("get"), usage=Usage(200, 20))
    scene.ask(requests.StartRun("aide", "Find a hotel.", fork_context=True))
    scene.reply("The Bolivar.", usage=Usage(40, 4))
    scene.ask(requests.Complete([UserMessage("Rate the Bolivar.")], source="judge"))
    return scene.reply("Four stars.", usage=Usage(7, 3)).finish("Booked.")


def compacted():
    scene = Scene()
    for topic in ("owls", "bats", "moths"):
        scene.prompt(f"Tell me of {topic}.").reply(f"The {topic} fly at night.")
    scene.send(events.CompactionRequested()).reply("We spoke of night life.", usage=Usage(50, 5))
    return scene.prompt("And cats?").reply("They walk.")


def refused():
    scene = Scene().prompt(["Look.", PHOTO]).reply(Thinking("Hm.", extra='{"s":1}'), "A cat.")
    scene.prompt("Sure?")
    while not (scene.last(effects.CallModel).request.bare and len(scene.recording().entries) > 8):
        scene.refuse()
    return scene.reply("Yes.")


def sent_in(recording):
    pending = Machine.restore(recording.start).pending
    made = [*pending, *(effect for entry in recording.entries for effect in entry.effects)]
    return [each.request for each in made if isinstance(each, effects.CallModel)]


def test_every_request_is_rebuilt_exactly(view):
    scenes = [scene().recording() for scene in (forked, compacted, refused)]
    for recording in [*scenes, *(random_walk(seed, steps=80) for seed in range(3))]:
        shown = view(recording).evaluate("requests.map(requestJson)")
        assert [from_data(json.loads(each), ModelRequest) for each in shown] == sent_in(recording)


def test_a_forked_request_marks_what_it_inherited(view):
    page = view(forked().recording())
    expect(page.locator(".inheritance summary")).to_have_text("inherited3 messages from lead")
    page.locator(".nested .assistant").get_by_role("button", name="Request").click()
    expect(page.locator("#sent .message")).to_have_text(
        [
            "Promptinherited1Plan a trip.",
            "Replyinherited2To Lima?",
            "Promptinherited3Yes.",
            "Prompt4Find a hotel.",
        ]
    )
    page.locator("#sent .whole summary").click()
    assert json.loads(page.locator("#sent .whole pre").text_content())["agent_id"] == "aide"
    page.keyboard.press("Escape")
    expect(page.locator("#request")).to_be_hidden()
    expect(page.locator(".nested .assistant button")).to_be_focused()


def test_a_request_after_a_compaction_marks_what_was_summarised_away(view):
    scene = compacted()
    page = view(scene.recording())
    sent = [message.text for message in scene.last(effects.CallModel).request.messages]
    said = [m.text for m in scene.recorder.machine.history("r1")[:6] if m.text not in sent]
    expect(page.locator(".card.summarised .text")).to_have_text(said)
    page.keyboard.press("r")
    expect(page.locator("#sent .messages .text")).to_have_text(sent)
    page.locator("#sent .summarised summary").click()
    expect(page.locator("#sent .summarised .text")).to_have_text(said)
    page.keyboard.press("r")
    page.keyboard.press("Home")
    expect(page.locator(".card.summarised")).to_have_count(0)


def test_a_request_after_refusals_marks_what_it_left_out(view):
    page = view(refused().recording())
    expect(page.locator("#conversation")).to_contain_text("Retrying without files. No.")
    page.keyboard.press("r")
    expect(page.locator("#sent > .remarks")).to_contain_text("optional fields left out")
    expect(page.locator(".message .pill")).to_have_text(["files left out", "thinking left out"])
    expect(page.locator(".message").first).to_contain_text("You cannot see the file cat.gif")
    expect(page.locator("#sent .thinking")).to_have_count(0)
    page.get_by_text("As the history has it").last.click()
    expect(page.locator("#sent .thinking")).to_contain_text("Hm.")


def test_a_refused_completion_marks_what_it_left_out(view):
    scene = Scene(tools=[GET]).prompt("Go").reply(call("get"))
    scene.ask(requests.Complete([UserMessage(["Look.", PHOTO])])).refuse().reply("Nothing.")
    page = view(scene.recording())
    page.keyboard.press("r")
    expect(page.locator(".message .pill")).to_have_text(["files left out"])


# Tokens


def test_tokens_are_shown_by_agent_by_run_and_on_the_call_that_spent_them(view):
    page = view(forked().recording())
    agents, runs = (page.locator(".accounts").nth(n).locator("span") for n in (0, 1))
    expect(agents).to_have_text(
        ["By agent", "in", "out", "lead", "300", "30", "aide", "40", "4", "lead · judge", "7", "3"]
    )
    expect(runs).to_have_text(["By run", "in", "out", "lead r1", "307", "33", "aide t1", "40", "4"])
    expect(page.locator(".completion .who")).to_contain_text("get · judge7 in · 3 out")
    expect(page.locator(".call .remarks")).to_have_text("7 in · 3 out")
    page.locator("#slider").fill("2")
    expect(agents).to_have_text(["By agent", "in", "out", "lead", "100", "10"])


def test_tokens_that_the_provider_did_not_report_are_not_shown_as_none_used(view):
    scene = Scene().prompt("Hi").reply("Hello.", usage=None)
    scene.prompt("More").reply("Yes.", usage=Usage(7, 3, cost="0.01"))
    page = view(scene.recording())
    expect(page.locator(".uncounted")).to_have_text("The provider reported none for 1 reply.")
    expect(page.locator(".figures dd")).to_have_text(["7", "0", "3", "0"])
    page.locator("#slider").fill("2")
    expect(page.locator(".figures, .accounts")).to_have_count(0)
    expect(page.locator(".uncounted")).to_have_count(1)


# JSON and search


def test_escaped_letters_are_shown_as_letters(view):
    result = json.dumps({"inner": json.dumps(["Zoë 😀"]), "path": "C:\\u00e9"})
    page = view(one_call(json.dumps({"name": "José"}), result))
    expect(page.locator(".call .arguments")).to_have_text('{"name": "José"}')
    expect(page.locator("#event > p")).to_contain_text("C:\\\\u00e9")
    page.locator(".call summary").click()
    expect(page.locator(".call pre").last).to_contain_text('"inner": "[\\"Zoë 😀\\"]"')
    expect(page.locator(".call pre").last).to_contain_text('"path": "C:\\\\u00e9"')


def test_search_finds_json_however_it_is_spaced_or_escaped(view):
    arguments = json.dumps({"name": "José", "tags": [1, 2], "mood": "😀"}, separators=",:")
    page = view(one_call(arguments, "ok"), 0)
    for query, marked in [
        ("JOSÉ", "José"),
        ("Jos\\u00e9", "José"),
        ("😀", "😀"),
        ('"name": "José"', '"name": "José"'),
        ('"tags": [ 1, 2 ]', '"tags": [ 1, 2 ]'),
        ('"tags":[1,2]', '"tags": [ 1, 2 ]'),
    ]:
        page.locator("#query").fill(query)
        page.keyboard.press("Enter")
        assert position(page) == 2, query
        expect(page.locator(".call pre mark")).to_have_text(marked)
    page.locator("#query").fill('"content": "ok"')
    page.keyboard.press("Enter")
    expect(page.locator("#event > pre mark")).to_have_text('"content": "ok"')


def test_a_match_deep_in_a_card_is_scrolled_into_view(view):
    page = view(one_call("{}", json.dumps([*range(150), "needle", *range(150)])), 0)
    page.locator("#query").fill("needle")
    page.keyboard.press("Enter")
    expect(page.locator(".call pre mark")).to_be_in_viewport()
    expect(page.locator("#event pre mark").first).to_be_in_viewport()


# What became of a call


def approvals():
    scene = Scene(tools=[ToolSpec("pay")], policy=Policy(ask=["pay"])).prompt("Pay.")
    for amount, answer in (900, Approve(arguments={"amount": 9})), (800, Refuse("Too much.")):
        scene.reply(call("pay", amount=amount)).send(
            events.Checked(scene.last(effects.Check).id, Allow())
        )
        scene.answer(answer)
        if isinstance(answer, Approve):
            scene.send(events.Checked(scene.last(effects.Check).id, Allow())).finish("Paid.")
    return scene


def repeated():
    flaky = ToolSpec("get", repeatable=True, retry=Retry(attempts=3))
    scene = Scene(tools=[flaky]).prompt("Go").reply(call("get"))
    scene.send(events.ToolFailed(scene.last(effects.CallTool).id, "Busy.", retryable=True)).wait()
    return scene.send(events.Recovered(crashed=True)).finish("ok")


def test_an_approval_shows_its_answer_and_the_call_what_ran(view):
    page = view(approvals().recording())
    expect(page.locator(".asking .row > :last-child")).to_have_text(["approved", "refused"])
    expect(page.locator(".asking")).to_contain_text(['"amount": 9', "Too much."])
    card = page.locator(".call").first
    expect(card.locator(".arguments")).to_have_text('{"amount":9}')
    expect(card.locator(".pill")).to_have_text(["approved", "arguments edited"])
    card.locator("summary").click()
    expect(card.locator(".written")).to_contain_text('{"amount": 900}')


def test_a_call_shows_its_retries_and_its_runs_after_a_crash(view):
    page = view(repeated().recording())
    expect(page.locator(".call .pill")).to_have_text(["retried", "run again after a crash"])
    page.locator(".call summary").click()
    endings = ["failed: Busy.", "cut off by a crash", "completed"]
    expect(page.locator(".attempts li")).to_have_text(endings)


def test_a_background_call_shows_that_its_task_ran_again(view):
    scene = Scene(tools=[ToolSpec("get", background=True, repeatable=True)]).prompt("Go")
    scene.reply(call("get")).send(events.Recovered(crashed=True))
    page = view(scene.send(events.TaskFailed("t1", "Broken.")).recording())
    expect(page.locator(".call .pill")).to_have_text(["run again after a crash", "task failed"])


def test_a_call_that_never_began_did_not_run_twice(view):
    scene = Scene(tools=[GET]).prompt("Go").reply(call("get"))
    scene.send(events.Unstarted([scene.last(effects.CallTool).id])).send(events.Recovered())
    page = view(scene.finish("ok").recording())
    page.locator(".call summary").click()
    expect(page.locator(".attempts li")).to_have_text(["never began", "completed"])
    expect(page.locator(".call .pill")).to_have_count(0)
    expect(page.locator("#marks")).to_have_text("restart")


def test_mended_arguments_and_malformed_replies_are_shown_for_what_they_are(view):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    scene = Scene(tools=[ToolSpec("get", "", schema)]).prompt("Go")
    scene.reply("Trying.", ToolCall("get", '{"n'), finish="malformed")
    scene.reply(ToolCall("get", '{"n": 1,}')).finish("ok").reply(call("get", n="2")).finish("ok")
    page = view(scene.recording())
    expect(page.locator(".assistant").first).to_contain_text('Trying.Not run: get{"n')
    expect(page.locator(".call .pill")).to_have_text(["arguments mended", "arguments off schema"])
    assert json.loads(page.locator(".call .arguments").first.text_content()) == {"n": 1}
    page.locator(".call summary").last.click()
    expect(page.locator(".call").last.locator("pre")).to_contain_text(['"n": "2"', '"n": 2'])


# The keyboard

FOCUSED_CARD = """() => {
  const node = document.activeElement.closest(".card");
  return conversation.cards.indexOf([...conversation.nodes].find((each) => each[1] === node)?.[0]);
}"""


@pytest.mark.parametrize(("key", "at", "by"), [("Tab", 1, 1), ("Shift+Tab", None, -1)])
def test_tab_goes_card_by_card_as_more_of_them_load(view, key, at, by):
    page = view(long_session(100), at)
    page.locator(".call summary").nth(min(by, 0)).focus()
    first = page.evaluate(FOCUSED_CARD)
    for step in range(1, 50):
        page.keyboard.press(key)
        assert page.evaluate(FOCUSED_CARD) == first + by * step


def test_showing_more_keeps_the_focus(view):
    page = view(one_call("{}", "x" * 5000))
    page.locator(".call summary").click()
    page.locator(".call .more").press("Enter")
    expect(page.locator(".call pre").last).to_be_focused()


def test_search_results_can_be_reached_by_keyboard(view):
    page = view(long_session(3), 0)
    page.keyboard.press("/")
    page.keyboard.type("sum is")
    for key, row in ("Tab", 0), ("ArrowDown", 1), ("ArrowDown", 2), ("ArrowUp", 1):
        page.keyboard.press(key)
        expect(page.locator("#results button").nth(row)).to_be_focused()
    page.keyboard.press("Enter")
    assert position(page) == 5
    expect(page.locator("#results")).to_be_hidden()
    expect(page.locator(".card:focus")).to_contain_text("sum is 2.")


# Endings


def test_a_failed_turn_shows_its_whole_reason(view):
    why = "The key was refused. " * 30 + "Renew it."
    page = view(Scene().prompt("Go").refuse(why, "auth").recording())
    reason = page.locator(".reason .text")
    expect(reason).to_have_text(f"auth: {why}")
    assert reason.evaluate("(node) => node.scrollWidth <= node.clientWidth")


@pytest.mark.parametrize("by_tool", [True, False])
def test_a_hand_offs_prompt_is_not_the_users(view, by_tool):
    scene = Scene(name="desk", tools=[GET], subagents=[AgentSpec(name="bills")], hand_off=True)
    scene.prompt("Help.")
    if by_tool:
        scene.reply(call("get")).ask(requests.HandOff("Refund.", agent_id="bills"))
    else:
        scene.reply(call("continue_as", prompt="Refund.", agent_id="bills"))
    page = view(scene.reply("Done.").prompt("Thanks.").recording())
    expect(page.locator(".user .who")).to_have_text(["User", "Hand-off from desk to bills", "User"])


def test_a_torn_recording_is_marked(view, tmp_path):
    source, output = tmp_path / "torn.jsonl", tmp_path / "torn.html"
    source.write_text(long_session(2).dumps()[:-20])
    assert main(["view", str(source), "-o", str(output)]) == 0
    page = view(output.read_text(encoding="utf-8"))
    expect(page.locator("#marks")).to_have_text("torn")
    expect(page.locator(".card").last).to_contain_text("The file ends in the middle of a line.")


def test_a_rewind_marks_what_it_took_back_and_puts_the_state_back(view):
    scene = Scene(tools=[ToolSpec("pay")]).prompt("Hello.").reply("Hi.")
    scene.prompt("Buy tea.").reply(ToolCall("pay"))
    paid = events.ToolFinished(scene.last(effects.CallTool).id, "ok", writes=Writes({"owed": 41}))
    scene.send(paid).reply("Bought.").send(events.RewindRequested(2)).prompt("Buy milk.")
    page = view(recording := scene.recording())
    page.evaluate("cursor.move(last)")
    expect(page.locator(".taken-back .user .text")).to_have_text(["Buy tea."])
    expect(page.locator("#conversation")).to_contain_text("Not undone: pay.")
    expect(page.locator("#state")).not_to_contain_text("owed")
    page.evaluate("cursor.move(last - 2)")
    expect(page.locator(".taken-back")).to_have_count(0)
    expect(page.locator("#state")).to_contain_text("owed")
    shown = page.evaluate("requests.map(requestJson)")
    assert [from_data(json.loads(each), ModelRequest) for each in shown] == sent_in(recording)
