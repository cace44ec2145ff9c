"""The page in Chromium."""

import base64
import json

import pytest
from playwright.sync_api import expect

from lash_py import (
    AgentSpec,
    AssistantMessage,
    Attachment,
    Limits,
    Machine,
    Opaque,
    Recorder,
    Recording,
    Thinking,
    ToolCall,
    ToolSpec,
    Writes,
    effects,
    events,
)
from lash_py.testing import random_walk
from tests.support.viewer import long_session, rich_session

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
