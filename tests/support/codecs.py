"""Shorthands for feeding the codecs."""

import json
from itertools import pairwise

from lash_py import ModelRequest
from lash_py.wire import Settings, anthropic, openai_chat, openai_responses

CODECS = {codec.FORMAT: codec for codec in (openai_chat, openai_responses, anthropic)}


def sse(*events):
    """Write a stream. Text is an event's data as it stands; anything else becomes JSON."""
    lines = (e if isinstance(e, str) else json.dumps(e, ensure_ascii=False) for e in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def decode(codec, body, *, cuts=(), **options):
    """Return the outcome of a body that is split at `cuts`, and its deltas."""
    if not isinstance(body, bytes):
        body = json.dumps(body).encode()
    decoder = codec.Decoder(**options)
    deltas = [d for a, b in pairwise([0, *cuts, len(body)]) for d in decoder.feed(body[a:b])]
    return decoder.close(), deltas


def outcome(codec, body, **options):
    return decode(codec, body, **options)[0]


def encode(codec, messages, *, blobs=None, settings=None, request=None, **options):
    """Return the parsed body of a request with these messages."""
    encoder = codec.Encoder(Settings("m", **settings or {}), **options)
    return json.loads(encoder.encode(ModelRequest(messages=messages, **request or {}), blobs))
