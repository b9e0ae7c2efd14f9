"""Deferred construction of objects that several methods share."""

from collections.abc import Callable
from typing import Any


class LazyValue[T]:
    """A picklable call of `factory(*arguments)`, evaluated on first use and then cached."""

    def __init__(self, factory: Callable[..., T], *arguments: Any) -> None:
        self._factory = factory
        self._arguments = arguments
        self._value: T | None = None

    def __call__(self) -> T:
        if self._value is None:
            self._value = self._factory(*self._arguments)
        return self._value
