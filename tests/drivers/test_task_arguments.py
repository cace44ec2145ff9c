"""How a session's methods take a task."""

import pytest

from lash_drivers import Agent, ToolContext
from lash_drivers.testing import ScriptedModel, ScriptedTurn
from lash_py import ConfigError


def test_a_task_can_stand_for_its_id(driver):
    def order(ctx: ToolContext) -> None:
        ctx.register_task()

    model = ScriptedModel(ScriptedTurn().tool_call("order").tool_call("order"))
    session = driver.session(Agent(model, tools=[order]))
    session.run("go")
    first, second = session.tasks
    assert session.cancel_task(first).status == "accepted"
    session.finish_task(second, "here")
    assert [task.status for task in session.tasks] == ["cancelled", "completed"]
    with pytest.raises(ConfigError, match="name a task"):
        session.cancel_task(5)
