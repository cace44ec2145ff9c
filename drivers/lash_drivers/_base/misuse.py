"""Errors that say what to write, for async objects used as blocking ones and the other way round.

Type checkers see none of this, so they still find these mistakes before the code runs.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from functools import update_wrapper
from types import CoroutineType, MethodType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from lash_py import ConfigError

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])


class NotAwaited(ConfigError, AttributeError):
    """A coroutine was used as if it were its result."""


class _Unawaited:
    """A proxy for a coroutine. Whatever a coroutine cannot do raises `NotAwaited`."""

    __slots__ = ("_coroutine",)

    def __init__(self, coroutine: CoroutineType[Any, Any, Any]) -> None:
        self._coroutine = coroutine

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for `inspect.iscoroutine`
        return CoroutineType

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def send(self, value: Any, **_: Any) -> Any:
        if value is not None and not self._coroutine.cr_suspended:  # a session has a `send` too
            self._refuse()
        return self._coroutine.send(value)

    def __getattr__(self, name: str) -> Any:
        if not hasattr(self._coroutine, name):
            self._refuse()
        return getattr(self._coroutine, name)

    def __repr__(self) -> str:
        return repr(self._coroutine)

    def _refuse(self, *_: object) -> NoReturn:
        call = f"{self._coroutine.__name__}(...)"
        raise NotAwaited(f"{call} was not awaited: write `value = await x.{call}`, and use that")

    __iter__ = __aiter__ = __enter__ = __exit__ = __aenter__ = __aexit__ = _refuse


class _AsyncMethod:
    """It has a function's attributes, so that `inspect.iscoroutinefunction` still holds."""

    def __init__(self, method: Any) -> None:
        update_wrapper(self, method)
        self.__func__ = method
        self.__code__ = method.__code__
        self.__defaults__ = method.__defaults__
        self.__kwdefaults__ = method.__kwdefaults__

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self.__func__ if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **options: Any) -> _Unawaited:
        return _Unawaited(self.__func__(*args, **options))


def must_await(method: F) -> F:
    """Have an async method say so when what it returns is used with no `await`.

    One that returns nothing needs none of this: Python warns that it was never awaited.
    """
    return cast(F, _AsyncMethod(method))


def check_awaited(value: object) -> None:
    """Refuse an argument that is the call of a `must_await` method, in place of its result."""
    if isinstance(value, _Unawaited):
        value._refuse()


def check_loop(io: Any) -> None:
    """Refuse a caller on another event loop, which the runtime's own loop could never wake."""
    if io.is_async and not io.is_current():
        raise ConfigError(
            "use a runtime on the loop on which it was started; from another thread, go through "
            "trio.from_thread.run or asyncio.run_coroutine_threadsafe"
        )


class AsyncOnly:
    """A base for what is used with `async with` and `async for`."""

    if not TYPE_CHECKING:

        def __enter__(self, *_):
            raise ConfigError("this is async: write `async with` and `async for`")

        __exit__ = __iter__ = __enter__


class BlockingOnly:
    """A base for what is used with a plain `with` and `for`."""

    if not TYPE_CHECKING:

        def __aenter__(self, *_):
            raise ConfigError("this blocks: write `with` and `for`, with no `async`")

        __aexit__ = __aiter__ = __aenter__
