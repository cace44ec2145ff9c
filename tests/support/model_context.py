"""A stand-in for what a driver lends a model, for calling a client directly."""

from lash_py import ModelRequest, UserMessage


class FakeContext:
    def __init__(self, blobs=None, on_delta=None):
        self.deltas = []
        self.cancelled = False
        self._blobs = blobs or {}
        self._on_delta = on_delta
        self._callbacks = []

    def emit(self, delta):
        self.deltas.append(delta)
        if self._on_delta:
            self._on_delta()

    def read(self, attachment):
        return self._blobs[attachment.sha256]

    def on_cancel(self, callback):
        self._callbacks.append(callback)
        if self.cancelled:
            callback()

    def cancel(self):
        self.cancelled = True
        for callback in self._callbacks:
            callback()


def hello():
    return ModelRequest(messages=[UserMessage("Hello")])
