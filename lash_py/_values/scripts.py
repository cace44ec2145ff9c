"""What is kept of a script: all that an interpreter needs in order to run it again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from lash_py._values import stubs
from lash_py._values.fields import tagged
from lash_py._values.messages import ToolCall, ToolResult
from lash_py._values.spec import Scripts, ToolSpec


@tagged("waking")
@frozen
class Waking:
    """One stretch of a script's work, from when it is woken until it next waits or ends.

    A script's calls and sleeps are numbered together, from 1.

    - `script_id`: the id of its `run_script` call.
    - `time`: when the stretch began, which is what the script's clock showed.
    - `delivered`: the numbers of the calls and sleeps whose outcomes it was given, in that order.
    - `calls`: the calls that it then made. A number among them is a sleep of that many seconds.
    - `printed`: what it printed.
    """

    script_id: str
    time: float
    delivered: tuple[int, ...] = ()
    calls: tuple[ToolCall | float, ...] = ()
    printed: str = ""


@frozen(kw_only=True)
class Script:
    """The record of a script: all that an interpreter needs in order to bring it back.

    `Machine.script` gives one. The settings for scripts are `Scripts`.

    - `id`: the id of its `run_script` call.
    - `code`: the Python that the model wrote.
    - `limits`, `shared`: the agent's settings and the scripts' shared mapping, as they were when it
      began.
    - `wakings`: each stretch of its work so far.
    - `results`: the results of its calls, by their numbers.
    - `typed`: the numbers of those results whose text is JSON.
    - `tools`: what it can call now, apart from the tools that a driver can resolve.
    """

    id: str
    code: str
    limits: Scripts
    shared: Mapping[str, Any] = field(hash=False)
    wakings: tuple[Waking, ...]
    results: Mapping[int, ToolResult] = field(hash=False)
    typed: frozenset[int]
    tools: tuple[ToolSpec, ...]

    def interface(self) -> tuple[str, dict[str, tuple[str, dict[str, str]]]]:
        """Give the stubs to check the code against, and the functions that the code names.

        This is for those who write a driver. The second value maps each function's name to its
        tool's name and its parameters. Those map each Python name to its key in the arguments, in
        the order of position.
        """
        named = [each for each in stubs.functions(self.tools) if each.name in self.code]
        table = {each.name: (each.tool.name, each.parameters) for each in named}
        return stubs.for_the_checker(named), table
