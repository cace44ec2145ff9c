"""How providers differ in what they take: one row for each."""

from __future__ import annotations

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from attrs import evolve, field, frozen

from lash_py.wire._files import IMAGES, MP3, PDF, WAV, FileRules, before_base64
from lash_py.wire._outputs import OutputRules
from lash_py.wire._schemas import ToolRules

_MB, _MIB = 10**6, 2**20
_CHAT_FILES = FileRules(types=IMAGES | {PDF, WAV, MP3})

_TIMES = frozenset({"date-time", "time", "date"})
_FORMATS = _TIMES | {"duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_BOUNDS = frozenset({"minimum", "maximum", "minItems", "maxItems"})
_STRICT = OutputRules(
    with_tools=True,
    constraints=_BOUNDS | {"exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern"},
    formats=_FORMATS,
    all_required=True,
    recursive=True,
)
# Most servers hold a model to a schema by a grammar, which leaves it no way to write a call.
_BY_GRAMMAR = OutputRules(all_required=True)
_GOOGLE_OUTPUT = OutputRules(
    with_tools=True, constraints=_BOUNDS | {"prefixItems"}, formats=_TIMES, open_values=True
)


@frozen(kw_only=True)
class Dialect:
    """What one server wants of a request. The defaults suit most compatible servers.

    - `include_usage`: ask for usage with `stream_options`. Mistral refuses that.
    - `max_tokens_field`: what it calls the token limit. OpenAI and Groq want
      `max_completion_tokens`.
    - `short_ids`: call ids are nine letters and digits, as for Mistral.
    - `reply_after_results`: a short assistant message separates a result from a prompt, as for
      Mistral.
    - `placeholder_signature`: the thought signature for calls that another model made, as for
      Gemini.
    - `empty_reasoning`: every reply has `reasoning_content`, if only an empty one, as for DeepSeek.
    - `flat_files`: a PDF is a `document_url`, and `input_audio` is the data itself, as for Mistral.
    - `cache_control`: ask for the instructions and the history to be cached, as for Claude at
      OpenRouter. `extra_body={"cache_control": None}` turns that off.
    - `binds_thinking`: leave out signed thinking once what preceded it has changed, as for Claude.
    - `files`, `tools`: which files and which schemas it takes.
    - `output`: its own structured output, or None if it has none.
    - `by_model`: maps a regular expression to other values of these fields. They win for a model
      whose name starts with a match.

    This describes a server whose model has no vision:

        Dialect(files=FileRules(types=[]))
    """

    include_usage: bool = True
    max_tokens_field: str = "max_tokens"
    short_ids: bool = False
    reply_after_results: bool = False
    placeholder_signature: str = ""
    empty_reasoning: bool = False
    flat_files: bool = False
    cache_control: bool = False
    binds_thinking: bool = False
    files: FileRules = _CHAT_FILES
    tools: ToolRules = ToolRules(inline_refs=True)  # noqa: RUF009
    output: OutputRules | None = _BY_GRAMMAR
    by_model: Mapping[str, Mapping[str, Any]] = field(factory=dict, hash=False)


def for_model(dialect: Dialect, model: str) -> Dialect:
    """Give a dialect with the changes that its `by_model` has for `model`."""
    changes: dict[str, Any] = {"by_model": {}}
    for pattern, fields in dialect.by_model.items():
        if re.match(pattern, model):
            changes |= fields
    return evolve(dialect, **changes)


ANTHROPIC = Dialect(
    binds_thinking=True,
    files=FileRules(
        max_bytes=before_base64(32 * _MB),
        max_image_bytes=before_base64(10 * _MIB),
        max_side=8000,
        max_images=600,
        many_images=(20, 2000),
    ),
    tools=ToolRules(needs_items=False, key_pattern=r"[a-zA-Z0-9_.-]{1,64}"),
    output=OutputRules(with_tools=True, formats=_FORMATS | {"uri"}),
)
RESPONSES = Dialect(files=FileRules(max_pdf_bytes=50 * _MB), tools=ToolRules(), output=_STRICT)

_GOOGLE_FILES = FileRules(
    types=IMAGES - {"image/gif"} | {"image/heic", "image/heif", WAV, MP3},
    max_bytes=before_base64(100 * _MB),
)
_GOOGLE_MEDIA = {
    *(f"audio/{kind}" for kind in ("aac", "aiff", "flac", "m4a", "mp4", "ogg", "opus", "webm")),
    *(f"video/{kind}" for kind in ("3gpp", "mp4", "mpeg", "quicktime", "webm", "x-flv")),
}
GOOGLE = Dialect(
    placeholder_signature="skip_thought_signature_validator",
    files=evolve(
        _GOOGLE_FILES, types=_GOOGLE_FILES.types | _GOOGLE_MEDIA | {PDF}, max_pdf_bytes=50 * _MB
    ),
    tools=ToolRules(max_tools=512),
    output=_GOOGLE_OUTPUT,
    by_model={r"(.*/)?gemini-[12]\.": {"output": evolve(_GOOGLE_OUTPUT, with_tools=False)}},
)

_OPENAPI = ToolRules(
    max_tools=512,
    inline_refs=True,
    openapi=True,
    keywords=frozenset(
        {"type", "description", "nullable", "enum", "anyOf", "properties", "required", "items"}
        | {"minItems", "maxItems", "minimum", "maximum", "minLength", "maxLength", "pattern"}
    ),
)
_OLLAMA_KEYWORDS = {"type", "description", "enum", "anyOf", "properties", "required", "items"}

DIALECTS: Mapping[str, Dialect] = MappingProxyType(
    {
        "openai-chat": Dialect(
            max_tokens_field="max_completion_tokens",
            files=evolve(_CHAT_FILES, max_pdf_bytes=RESPONSES.files.max_pdf_bytes),
            tools=ToolRules(max_tools=128),
            output=_STRICT,
            by_model={r"(ft:)?(gpt-|chatgpt-|o\d)(?!.*audio)": {"files": RESPONSES.files}},
        ),
        "gemini": Dialect(
            placeholder_signature=GOOGLE.placeholder_signature, files=_GOOGLE_FILES, tools=_OPENAPI
        ),
        "openrouter": Dialect(
            by_model={
                "~?anthropic/": {
                    "cache_control": True,
                    "binds_thinking": True,
                    "files": ANTHROPIC.files,
                    "tools": ANTHROPIC.tools,
                },
                "~?google/gemini": {"tools": _OPENAPI},
            }
        ),
        "groq": Dialect(
            output=None,  # it has one, but not for a reply that streams
            max_tokens_field="max_completion_tokens",
            files=FileRules(types=IMAGES, max_bytes=before_base64(4 * _MIB), max_pixels=33_177_600),
            tools=ToolRules(max_tools=128),
        ),
        "deepseek": Dialect(
            output=None,
            empty_reasoning=True,
            files=FileRules(types=IMAGES),
            tools=ToolRules(max_tools=128),
            by_model={"deepseek-(chat|reasoner|v4-pro)": {"files": FileRules(types=frozenset())}},
        ),
        "mistral": Dialect(
            include_usage=False,
            short_ids=True,
            reply_after_results=True,
            flat_files=True,
            files=evolve(_CHAT_FILES, max_image_bytes=10 * _MIB),
        ),
        "ollama": Dialect(
            files=FileRules(types=IMAGES - {"image/gif"}),
            tools=ToolRules(inline_refs=True, keywords=frozenset(_OLLAMA_KEYWORDS)),
        ),
        "llamacpp": Dialect(files=FileRules(types=IMAGES | {WAV, MP3})),
    }
)
"""The dialects of the servers that speak Chat Completions, by the prefix that names them."""
