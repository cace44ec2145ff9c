"""An agent inside a 60 Hz frame loop, as in a game.

    python examples/own_loop/frame_loop.py

No frame ever waits for the model, which has a thread. Tools run on the main thread, so they can
touch the world with no lock. A saved game holds the machine's snapshot, even in mid-turn.
"""

from __future__ import annotations

import json
import queue
import threading
import time
from collections import deque
from typing import Any

from lash_drivers import Agent, Performer, ToolContext, tool
from lash_drivers.testing import ScriptedModel, ScriptedTurn
from lash_py import Machine, TurnResult, effects, events

FRAME = 1 / 60


@tool
def walk(ctx: ToolContext[dict[str, int]], steps: int) -> str:
    """Walk east by some steps."""
    ctx.deps["x"] += steps
    return f"You are at x={ctx.deps['x']}."


class Game:
    def __init__(self, agent: Agent, saved: dict[str, Any] | None = None) -> None:
        self.world: dict[str, int] = saved["world"] if saved else {"x": 0}
        self.clock: float = saved["clock"] if saved else 0.0  # game time, which a pause stops
        self.machine = (
            Machine.restore(saved["guide"]) if saved else Machine(agent.spec, session_id="guide")
        )
        self.inbox: queue.SimpleQueue[events.Event] = queue.SimpleQueue()
        self.performer = Performer(agent, self.machine, send=self.inbox.put, deps=self.world)
        self.timers: dict[int, float] = {}
        self.said: list[TurnResult] = []
        if saved:
            self.inbox.put(events.Recovered())  # the model call that was in flight starts again

    def save(self) -> str:
        """Between frames no tool is running, so the world and the machine agree."""
        return json.dumps(
            {"world": self.world, "clock": self.clock, "guide": self.machine.snapshot()}
        )

    def frame(self) -> None:
        self.clock += FRAME
        due = [id for id, deadline in self.timers.items() if deadline <= self.clock]
        todo = deque[events.Event](events.TimerFired(id) for id in due)
        self.timers = {id: deadline for id, deadline in self.timers.items() if id not in due}
        todo += [self.inbox.get() for _ in range(self.inbox.qsize())]
        while todo:
            for effect in self.machine.handle(todo.popleft(), now=self.clock):
                self.performer.notice(effect)
                match effect:
                    case effects.CallModel():
                        threading.Thread(target=self.ask_model, args=(effect,), daemon=True).start()
                    case effects.CallTool() | effects.Check():
                        todo.append(self.performer.perform(effect))
                    case effects.StartTimer(id=id, deadline=deadline):
                        self.timers[id] = deadline
                    case effects.Abort(id=id):
                        self.timers.pop(id, None)
                    case effects.Return(result=result):
                        self.said.append(result)

    def ask_model(self, effect: effects.CallModel) -> None:
        self.inbox.put(self.performer.perform(effect))


def main() -> None:
    script = ScriptedTurn().tool_call("walk", {"steps": 3}).tool_call("walk", {"steps": 4})
    agent = Agent(ScriptedModel(script.text("Here is the well.")), tools=[walk])
    game, loaded = Game(agent), False
    game.inbox.put(events.Prompted("Take me to the well."))
    while not game.said:
        began = time.perf_counter()
        game.frame()
        if game.world["x"] == 3 and not loaded:
            print("Saved and loaded in mid-turn, at x=3.")
            game, loaded = Game(agent, json.loads(game.save())), True
        time.sleep(max(0, FRAME - (time.perf_counter() - began)))
    print(f"{game.said[0].text} (x={game.world['x']})")


if __name__ == "__main__":
    main()
