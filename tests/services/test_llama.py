"""Whole turns against a real llama.cpp server, over each of the three APIs."""

from collections import deque

import pytest

from lash_py import (
    AgentSpec,
    AssistantMessage,
    Limits,
    Machine,
    ModelRequest,
    ToolResult,
    ToolSpec,
    UserMessage,
    effects,
    events,
)
from tests.support.llama.server import CONTEXT_TOKENS, Unavailable, llama_server
from tests.support.model_context import FakeContext
from tests.support.model_server import CLIENTS
from tests.support.postgres import missing_service

pytestmark = [pytest.mark.services, pytest.mark.timeout(900)]  # the first run downloads

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = ToolSpec("get_weather", "Get the weather in a city.", CITY)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    try:
        with llama_server(tmp_path_factory.mktemp("llama") / "log") as url:
            yield url
    except Unavailable as error:
        missing_service(str(error))


@pytest.fixture(params=CLIENTS)
def model(request, url):
    model = CLIENTS[request.param]("smol", base_url=url, temperature=0, max_tokens=60)
    yield model
    model.close()


def run_turn(machine, model, context, prompt):
    todo = deque(machine.handle(events.Prompted(prompt), now=0))
    while True:
        match todo.popleft():
            case effects.CallModel(id=id, request=request):
                outcome = model.reply(request, context)
                replied = isinstance(outcome, AssistantMessage)
                event = (events.ModelReplied if replied else events.ModelFailed)(id, outcome)
            case effects.CallTool(id=id):
                event = events.ToolFinished(id, "Sunny, 21 degrees")
            case effects.StartTimer(id=id):  # the server now and then drops an idle connection
                event = events.TimerFired(id)
            case effects.Return(result=result):
                return result
            case _:
                continue
        todo += machine.handle(event, now=0)


def test_a_model_calls_a_tool_reads_its_result_and_answers(model):
    spec = AgentSpec(tools=[WEATHER], limits=Limits(max_model_calls=4))
    machine, context = Machine(spec, session_id="s1"), FakeContext()
    result = run_turn(machine, model, context, "What is the weather in Paris?")

    assert result.status == "completed"
    _, asking, heard, *_, answer = machine.messages
    [call] = asking.calls
    assert (call.name, list(call.parse())) == ("get_weather", ["city"])
    assert isinstance(heard, ToolResult)
    assert heard.call_id == call.id
    assert answer.text.strip()
    assert "".join(delta.text for delta in context.deltas).endswith(answer.text)
    assert 0 < asking.usage.total_tokens < answer.usage.input_tokens
    assert answer.model == model.name


def test_a_prompt_past_the_context_is_an_overflow(model):
    request = ModelRequest(messages=[UserMessage("word " * CONTEXT_TOKENS * 2)])
    error = model.reply(request, FakeContext())
    assert (error.kind, error.retryable) == ("overflow", False)
