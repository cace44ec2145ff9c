"""How the servers that speak Chat Completions differ."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

from attrs import frozen


@frozen(kw_only=True)
class Dialect:
    """What one server wants of a request. The defaults suit most compatible servers.

    - `include_usage`: ask for usage with `stream_options`.
    - `max_tokens_field`: what it calls the token limit.
    - `short_ids`: call ids are nine letters and digits.
    - `reply_after_results`: a user message may not follow a tool message directly.
    - `placeholder_signature`: the thought signature for calls that it did not make.
    - `empty_reasoning`: every reply has `reasoning_content`, if only an empty one.
    """

    include_usage: bool = True
    max_tokens_field: str = "max_tokens"
    short_ids: bool = False
    reply_after_results: bool = False
    placeholder_signature: str = ""
    empty_reasoning: bool = False


DIALECTS: Mapping[str, Dialect] = MappingProxyType(
    {
        "openai-chat": Dialect(max_tokens_field="max_completion_tokens"),
        "gemini": Dialect(placeholder_signature="skip_thought_signature_validator"),
        "openrouter": Dialect(),
        "groq": Dialect(max_tokens_field="max_completion_tokens"),
        "deepseek": Dialect(empty_reasoning=True),
        "mistral": Dialect(include_usage=False, short_ids=True, reply_after_results=True),
        "ollama": Dialect(),
        "llamacpp": Dialect(),
    }
)
"""The dialects of known servers, by the prefix that names them."""
