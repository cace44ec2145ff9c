"""A whole driver on one thread: `selectors`, a raw socket, the pure codec and a stored machine.

    python examples/own_loop/selectors_loop.py http://127.0.0.1:8080/v1 MODEL "What is 2 + 3?"

It speaks plain HTTP to a local server of the chat API, such as llama.cpp's. Ctrl-C cancels the
turn. Kill it instead, and the next run with no prompt finishes the turn.
"""

import selectors
import signal
import socket
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable
from urllib.parse import urlsplit

import h11

from lash_drivers import Agent, Performer, StoredMachine, tool
from lash_py import Delta, DeltaKind, ModelError, TurnResult, effects, events
from lash_py.wire import Settings, openai_chat


class Exchange:
    """One model call on one socket. It turns readiness into events."""

    def __init__(self, effect_id: int, url: str, body: bytes) -> None:
        address = urlsplit(url)
        self.id = effect_id
        self.http = h11.Connection(h11.CLIENT)
        headers = {
            "host": address.netloc,
            "content-type": "application/json",
            "content-length": str(len(body)),
        }
        head = h11.Request(method="POST", target=address.path, headers=list(headers.items()))
        self.unsent = b"".join(self.http.send(part) or b"" for part in (head, h11.Data(body)))
        self.socket = socket.socket()
        self.socket.setblocking(False)
        self.socket.connect_ex((address.hostname, address.port or 80))

    def advance(self) -> list[events.Event]:
        try:
            if not self.unsent:
                return self.receive()
            self.unsent = self.unsent[self.socket.send(self.unsent) :]
            return []
        except (OSError, h11.ProtocolError) as error:
            return [events.ModelFailed(self.id, ModelError("connection", str(error)))]

    def receive(self) -> list[events.Event]:
        self.http.receive_data(self.socket.recv(65536))
        found: list[events.Event] = []
        while (part := self.http.next_event()) is not h11.NEED_DATA:
            if isinstance(part, h11.Response):
                headers = {name.decode(): value.decode("latin-1") for name, value in part.headers}
                self.decoder = openai_chat.Decoder(status=part.status_code, headers=headers)
            elif isinstance(part, h11.Data):
                deltas = self.decoder.feed(bytes(part.data))
                found += [events.ModelStreamed(self.id, delta) for delta in deltas]
            elif isinstance(part, h11.EndOfMessage):
                if isinstance(outcome := self.decoder.close(), ModelError):
                    return [*found, events.ModelFailed(self.id, outcome)]
                return [*found, events.ModelReplied(self.id, outcome)]
        return found


class Loop:
    def __init__(
        self, agent: Agent, stored: StoredMachine, url: str, model: str, show: Callable[[str], None]
    ) -> None:
        self.stored, self.url, self.show = stored, f"{url}/chat/completions", show
        self.performer = Performer(agent, stored)
        self.encoder = openai_chat.Encoder(Settings(model))
        self.selector = selectors.DefaultSelector()
        self.exchanges: dict[int, Exchange] = {}
        self.timers: dict[int, float] = {}
        self.inbox: deque[events.Event] = deque()  # a signal handler may append to it

    def run(self, prompt: str | None) -> TurnResult:
        key = uuid.uuid4().hex
        self.inbox.append(events.Recovered())  # whatever an earlier process left in flight
        self.inbox.append(events.Prompted(prompt, key=key) if prompt else events.Resumed(key=key))
        while True:
            while self.inbox:
                for effect in self.stored.handle(self.inbox.popleft(), now=time.time()):
                    if isinstance(effect, effects.Return) and key in effect.keys:
                        return effect.result
                    self.carry_out(effect)
            self.wait()

    def carry_out(self, effect: effects.Effect) -> None:
        match effect:
            case effects.CallModel(id=id, request=request):
                body = self.encoder.encode(request, self.stored.session.read)
                exchange = self.exchanges[id] = Exchange(id, self.url, body)
                self.selector.register(exchange.socket, selectors.EVENT_WRITE, exchange)
            case effects.CallTool() | effects.Check():
                self.inbox.append(self.performer.perform(effect))  # these tools are quick
            case effects.StartTimer(id=id, deadline=deadline):
                self.timers[id] = deadline
            case effects.Abort(id=id):
                self.timers.pop(id, None)
                self.hang_up(id)
            case effects.Publish(item=Delta(text=text, kind=DeltaKind.ANSWER)):
                self.show(text)

    def wait(self) -> None:
        soonest = min(self.timers.values(), default=float("inf"))
        pause = max(0, min(soonest - time.time(), 0.1))
        if not self.exchanges:  # Windows cannot select on no sockets
            time.sleep(pause)
        for ready, _ in self.selector.select(pause) if self.exchanges else ():
            exchange = ready.data
            self.inbox += (found := exchange.advance())
            if found and not isinstance(found[-1], events.ModelStreamed):
                self.hang_up(exchange.id)
            elif not exchange.unsent:
                self.selector.modify(exchange.socket, selectors.EVENT_READ, exchange)
        for id in [id for id, deadline in self.timers.items() if deadline <= time.time()]:
            del self.timers[id]
            self.inbox.append(events.TimerFired(id))

    def hang_up(self, id: int) -> None:
        if exchange := self.exchanges.pop(id, None):
            self.selector.unregister(exchange.socket)
            exchange.socket.close()

    def cancel(self, *_: object) -> None:
        self.inbox.append(events.TurnCancelled())


@tool
def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def main(url: str, model: str, prompt: str | None = None) -> None:
    agent = Agent(f"llamacpp:{model}", instructions="Use the tools.", tools=[add])
    with StoredMachine("selectors.db", "chat", agent.spec) as stored:
        loop = Loop(agent, stored, url, model, lambda text: print(text, end="", flush=True))
        signal.signal(signal.SIGINT, loop.cancel)
        print(f"\n[{loop.run(prompt).status}]")


if __name__ == "__main__":
    main(*sys.argv[1:])
