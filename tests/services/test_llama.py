"""Whole turns against a real llama.cpp server, over each of the three APIs."""

import pytest

from lash_drivers import Agent
from lash_drivers.sync import Runtime
from lash_py import Delta, Limits, ModelRequest, ToolResult, UserMessage
from tests.support.llama.server import CONTEXT_TOKENS, Unavailable, llama_server
from tests.support.model_context import FakeContext
from tests.support.model_server import CLIENTS
from tests.support.services import missing_service

pytestmark = [pytest.mark.services, pytest.mark.timeout(900)]  # the first run downloads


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


def test_a_model_calls_a_tool_reads_its_result_and_answers(model, tmp_path):
    cities = []

    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return "Sunny, 21 degrees"

    agent = Agent(model, tools=[get_weather], limits=Limits(max_model_calls=4))
    with Runtime(agent, store=tmp_path / "a.db") as runtime:
        session = runtime.session()
        with session.stream("What is the weather in Paris?") as steps:
            deltas = [step.item for step in steps if isinstance(step.item, Delta)]
        _, asking, heard, *_, answer = session.messages

    assert steps.result.status == "completed"
    [call] = asking.calls
    assert call.parse() == {"city": cities[0]}
    assert isinstance(heard, ToolResult)
    assert (heard.call_id, heard.text) == (call.id, "Sunny, 21 degrees")
    assert answer.text.strip()
    assert "".join(delta.text for delta in deltas).endswith(answer.text)
    assert 0 < asking.usage.total_tokens < answer.usage.input_tokens
    assert answer.model == model.name


def test_a_prompt_past_the_context_is_an_overflow(model):
    request = ModelRequest(messages=[UserMessage("word " * CONTEXT_TOKENS * 2)])
    error = model.reply(request, FakeContext())
    assert (error.kind, error.retryable) == ("overflow", False)
