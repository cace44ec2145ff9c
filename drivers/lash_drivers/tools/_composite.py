"""Several functions and providers, as one provider."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, TypeAlias

from attrs import frozen

from lash_drivers._schema.problems import UnknownTool
from lash_drivers.tools._callables import call_optional, is_async
from lash_drivers.tools._lock import Lock
from lash_drivers.tools._protocol import ToolContract, ToolManifest, ToolProvider
from lash_drivers.tools._tool import Tool, as_tool
from lash_py import BUILTIN_TOOLS, ConfigError

RESERVED = BUILTIN_TOOLS | {"search_tools"}
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_REQUIRED = ("manifests", "contract", "execute")

Source: TypeAlias = "Tool[..., Any] | ToolProvider"
Entry: TypeAlias = "tuple[ToolManifest, Source]"


@frozen
class _Listing:
    given: list[Sequence[ToolManifest]]
    copies: list[tuple[ToolManifest, ...]]
    entries: dict[str, Entry]
    manifests: tuple[ToolManifest, ...]


class CompositeProvider(ToolProvider):
    """Several functions and providers as one provider, as an agent's `tools=` are.

    Tools are listed by name, and the later source wins a clash. A name that no source lists is
    asked of each provider, last first, and remembered if one resolves it. Any other raises
    `UnknownTool`. Two functions of one name, or a built-in tool's name, raise `ConfigError`.
    """

    def __init__(self, providers_or_functions: Iterable[Callable[..., Any] | ToolProvider]) -> None:
        if isinstance(providers_or_functions, str) or not isinstance(
            providers_or_functions, Iterable
        ):
            raise ConfigError(f"tools are given in a list: [{providers_or_functions!r}]")
        self._sources = [_source(each) for each in providers_or_functions]
        self.providers = tuple(each for each in self._sources if not isinstance(each, Tool))
        self._functions: dict[str, Tool[..., Any]] = {}
        for each in self._sources:
            if isinstance(each, Tool):
                _check_name(each.name)
                if each.name in self._functions:
                    raise ConfigError(
                        f"two tools are named {each.name!r}: rename one with tool(fn, name=...)"
                    )
                self._functions[each.name] = each
        self._lock = Lock()
        self._late: dict[str, Entry] = {}
        self._listing: _Listing | None = None if self.providers else self._merge([])

    def manifests(self) -> tuple[ToolManifest, ...]:
        """List the tools by name: the same tuple, until a provider's list changes."""
        return self._current().manifests

    def resolve(self, name: str) -> ToolManifest | None:
        """Find a tool by name, even one that no provider lists."""
        entry = self._find(name)
        return entry[0] if entry else None

    def contract(self, name: str) -> ToolContract:
        """Give the schema of a tool."""
        source = self.source(name)
        return source.contract if isinstance(source, Tool) else source.contract(name)

    def execute(self, name: str, arguments: dict[str, Any], context: Any) -> Any:
        """Run a tool. For an async one this gives an awaitable."""
        source = self.source(name)
        if isinstance(source, Tool):
            return source.prepare(arguments)(context)
        return source.execute(name, arguments, context)

    def model_instructions(self) -> str:
        """Join what the providers add to the agent's instructions."""
        texts = []
        for provider in self.providers:
            text = getattr(provider, "model_instructions", str)()
            if not isinstance(text, str):
                kind = type(provider).__name__
                raise ConfigError(f"{kind}.model_instructions() must give text, not {text!r}")
            texts.append(text)
        return "\n\n".join(filter(None, texts))

    def source(self, name: str) -> Source:
        """Give the function or provider that answers to `name`, or raise `UnknownTool`."""
        if (entry := self._find(name)) is None:
            raise UnknownTool(name)
        return entry[1]

    def open(self) -> None:
        """Open each provider that can be opened. If one fails, close those before it."""
        with ExitStack() as undo:
            for provider in self.providers:
                call_optional(provider, "open")
                undo.callback(call_optional, provider, "close")
            undo.pop_all()

    def close(self) -> None:
        """Close each provider, last first, even if one of them fails."""
        with ExitStack() as stack:
            for provider in self.providers:
                stack.callback(call_optional, provider, "close")

    def _find(self, name: str) -> Entry | None:
        if entry := self._current().entries.get(name) or self._late.get(name):
            return entry
        if name in RESERVED or not NAME.fullmatch(name):
            return None
        for provider in reversed(self.providers):
            resolve = getattr(provider, "resolve", None)
            if resolve and (manifest := resolve(name)) is not None:
                if not isinstance(manifest, ToolManifest) or manifest.name != name:
                    raise ConfigError(
                        f"{type(provider).__name__}.resolve({name!r}) must give None or a "
                        f"ToolManifest of that name, not {manifest!r}"
                    )
                return self._late.setdefault(name, (manifest, provider))
        return None

    def _current(self) -> _Listing:
        if not self.providers and self._listing:
            return self._listing
        given = [provider.manifests() for provider in self.providers]  # may block: no lock held
        with self._lock.current:
            listing = self._listing
            if listing is None or not all(map(_unchanged, given, listing.given, listing.copies)):
                listing = self._listing = self._merge(given)
            return listing

    def _merge(self, given: list[Sequence[ToolManifest]]) -> _Listing:
        copies = list(map(_checked_listing, self.providers, given))
        lists = iter(copies)
        entries: dict[str, Entry] = {}
        for source in self._sources:
            for manifest in (source.manifest,) if isinstance(source, Tool) else next(lists):
                entries[manifest.name] = manifest, source
        # Once listed, a tool is gone when its provider stops listing it.
        for name in entries.keys() & list(self._late):
            del self._late[name]
        return _Listing(given, copies, entries, tuple(entries[name][0] for name in sorted(entries)))


def _source(given: Any) -> Source:
    has = [name for name in _REQUIRED if callable(getattr(given, name, None))]
    if "manifests" not in has and callable(given):
        return as_tool(given)
    if not has:
        hint = ": write agent.as_tool()" if hasattr(given, "as_tool") else ""
        raise ConfigError(f"a tool is a function or a ToolProvider, not {given!r}{hint}")
    if isinstance(given, type):
        raise ConfigError(f"give an instance of the provider {given.__name__}, not its class")
    kind = type(given)
    for name in _REQUIRED:
        if name not in has or getattr(kind, name, None) is getattr(ToolProvider, name):
            raise ConfigError(f"the provider {kind.__name__} needs a {name}() method")
    for name in ("manifests", "resolve", "contract", "model_instructions", "open", "close"):
        if is_async(getattr(given, name, len)):
            raise ConfigError(f"{kind.__name__}.{name}() cannot be async: only execute() can")
    provider: ToolProvider = given
    return provider


def _unchanged(
    now: Sequence[ToolManifest], before: Sequence[ToolManifest], copy: tuple[ToolManifest, ...]
) -> bool:
    # A new object may mean new schemas behind equal manifests; a list may be changed in place.
    return now is before and (now is copy or tuple(now) == copy)


def _checked_listing(provider: ToolProvider, given: Any) -> tuple[ToolManifest, ...]:
    manifests = tuple(given) if isinstance(given, Iterable) else (given,)
    for manifest in manifests:
        if not isinstance(manifest, ToolManifest):
            raise ConfigError(
                f"{type(provider).__name__}.manifests() must list ToolManifests, not {manifest!r}"
            )
        _check_name(manifest.name)
    return manifests


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise ConfigError(f"{name!r} cannot name a tool: use 1 to 64 letters, digits, '_' or '-'")
    if name in RESERVED:
        raise ConfigError(f"the name {name!r} is taken by a built-in tool: rename the tool")
