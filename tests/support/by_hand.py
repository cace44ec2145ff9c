"""Driving a machine by hand, with the invariants checked at every event."""

import json

from lash_py import AssistantMessage, Machine, Recorder, ToolCall, Usage, effects, events
from lash_py.testing import Checker


def call(name, **arguments):
    return ToolCall(name, json.dumps(arguments))


class ByHand:
    """A session whose test plays the driver. Answers go to the newest effect of their kind."""

    def __init__(self, spec, **options):
        self.machine = Machine(spec, session_id="s", **options)
        self.recorder = Recorder(self.machine)
        self.checker = Checker(self.machine.snapshot())
        self.now = 0.0
        self.log = []

    def send(self, event):
        caused = self.recorder.handle(event, self.now)
        self.checker.observe(event, caused)
        self.log += caused
        return caused

    def pending(self, kind):
        return [each for each in self.machine.pending if isinstance(each, kind)]

    def newest(self, kind):
        return self.pending(kind)[-1]

    def prompt(self, text="go", **options):
        return self.send(events.Prompted(text, **options))

    def reply(self, *parts, run=None, usage=Usage(10, 1)):  # noqa: B008
        calls = self.pending(effects.CallModel)
        (*_, newest) = [each for each in calls if run in (None, each.request.run_id)]
        return self.send(events.ModelReplied(newest.id, AssistantMessage(parts, usage)))

    def finish(self, content="ok"):
        return self.send(events.ToolFinished(self.newest(effects.CallTool).id, content))

    def ask(self, asker, request):
        """Send a request, and give its `Respond`, or None if it has to wait."""
        caused = self.send(events.Requested(asker, request))
        return next((e for e in caused if isinstance(e, effects.Respond) and e.id == asker), None)
