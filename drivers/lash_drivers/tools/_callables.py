"""What kind of callable something is: what it wraps, whether it is async, what context it wants."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator
from functools import partial
from types import UnionType
from typing import Annotated, Any, ForwardRef, Union, get_args, get_origin
from weakref import WeakKeyDictionary

from lash_drivers._schema.namespace import Namespace, Unsupported

_CONTEXT_HINT = re.compile(
    r"(?:^|\||Optional\[|Annotated\[)[\s'\"]*(?:\w+\.)*((?:Async)?ToolContext)\b"
)
_contexts: WeakKeyDictionary[Any, str | None] = WeakKeyDictionary()


def layers(fn: Any) -> Iterator[Any]:
    """Yield `fn` and each callable inside it, down to the function that has the annotations."""
    while True:
        yield fn
        if isinstance(fn, partial):
            fn = fn.func
        elif inspect.ismethod(fn):
            fn = fn.__func__
        elif hasattr(fn, "__wrapped__"):
            fn = fn.__wrapped__
        elif isinstance(fn, type) and inspect.isfunction(init := fn.__init__):  # type: ignore[misc]
            fn = init
        elif callable(fn) and inspect.isfunction(call := type(fn).__call__):
            fn = call
        else:
            return


def is_async(fn: Callable[..., Any]) -> bool:
    """Say whether a call of `fn` must be awaited, looking through partials and decorators."""
    return any(map(inspect.iscoroutinefunction, layers(fn)))


def open_parameters(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    """List the parameters of `fn`, less those that a partial has fixed."""
    fixed = {name for each in layers(fn) if isinstance(each, partial) for name in each.keywords}
    return [each for each in signature(fn).parameters.values() if each.name not in fixed]


def signature(fn: Callable[..., Any]) -> inspect.Signature:
    """Give the signature of `fn`. `inspect` alone misses a partial that has a `__wrapped__`."""
    if any(isinstance(each, partial) and hasattr(each, "__wrapped__") for each in layers(fn)):
        fn = _bare(fn)
    return inspect.signature(fn)


def _bare(fn: Any) -> Any:
    if isinstance(fn, partial):
        return partial(_bare(fn.func), *fn.args, **fn.keywords)
    if inspect.ismethod(fn):
        return partial(_bare(fn.__func__), fn.__self__)
    is_wrapper = hasattr(fn, "__wrapped__") and not hasattr(fn, "__signature__")
    return _bare(fn.__wrapped__) if is_wrapper else fn


def namespace_of(fn: Callable[..., Any]) -> Namespace:
    *outer, inner = layers(fn)
    return Namespace(next((each for each in outer if isinstance(each, type)), inner))


def context_parameter(fn: Callable[..., Any]) -> str | None:
    """Give the name of the parameter by which `fn` asks for a context."""
    key = fn.__func__ if inspect.ismethod(fn) else fn  # a bound method is made anew at each use
    with contextlib.suppress(KeyError, TypeError):
        return _contexts[key]
    try:
        parameters = open_parameters(fn)
    except (TypeError, ValueError):  # some built-ins have no signature
        parameters = []
    namespace = namespace_of(fn)
    found = next(
        (each.name for each in parameters if named_contexts(each.annotation, namespace)), None
    )
    with contextlib.suppress(TypeError):  # it cannot be hashed or weakly referred to
        _contexts[key] = found
    return found


def named_contexts(hint: Any, namespace: Namespace) -> set[str]:
    """Give the context classes that `hint` allows. They go by name, as they import this package."""
    return set(_named_contexts(hint, namespace))


def _named_contexts(hint: Any, namespace: Namespace) -> Iterator[str]:
    try:
        hint = namespace.resolve(hint)
    except Unsupported:
        # The context, or its deps type, is often imported for type checkers only.
        text = hint.__forward_arg__ if isinstance(hint, ForwardRef) else hint
        yield from _CONTEXT_HINT.findall(text)
        return
    origin = get_origin(hint) or hint
    if origin is Annotated:
        yield from _named_contexts(get_args(hint)[0], namespace)
    elif origin is Union or origin is UnionType:
        for member in get_args(hint):
            yield from _named_contexts(member, namespace)
    elif isinstance(origin, type):
        for base in origin.__mro__:
            if base.__module__.startswith("lash_drivers") and _CONTEXT_HINT.match(base.__name__):
                yield base.__name__
                break
    elif type(origin).__name__ == "TypeAliasType" and type(origin.__value__) is not str:
        value = origin.__value__
        if (get_origin(value) or value) not in (Union, UnionType) or origin not in get_args(value):
            yield from _named_contexts(value, Namespace(origin))


def call_optional(thing: object, method: str) -> None:
    """Call a method that a provider or a model need not have, such as `close`."""
    if (found := getattr(thing, method, None)) is not None:
        found()
