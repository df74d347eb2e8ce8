"""Compiles a dataclass's methods when they are first used, rather than when it is defined.

xDSL and npuc define some 450 dataclasses. Python compiles about five methods for each, one by one,
which is a quarter of a command's start-up, and most of them are never called. Only the commands do
this, since their process is their own.
"""

import dataclasses
import sys
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

PACKAGES = ("npuc.", "xdsl.")


class _Deferred:
    """Stands in a class for the method that `make` gives, until it is looked up."""

    def __init__(self, name: str, make: Callable[[], Any]) -> None:
        self.__name__, self.make = name, make

    @cached_property
    def method(self) -> Any:
        return self.make()

    def __get__(self, instance: object, owner: type) -> Any:
        method = self.method
        for kind in owner.__mro__:
            if vars(kind).get(self.__name__) is self:
                method.__qualname__ = f"{kind.__qualname__}.{self.__name__}"
                setattr(kind, self.__name__, method)
        return method.__get__(instance, owner)

    def __call__(self, *arguments: object) -> Any:
        """`__repr__` stays inside a wrapper, which calls it."""
        return self.method(*arguments)


def defer_dataclass_methods() -> None:
    if sys.version_info >= (3, 13):  # it compiles all methods of a class at once
        return
    module: Any = dataclasses
    create = module._create_fn

    def create_later(name: str, *source: Any, **scope: Any) -> Any:
        make, names = partial(create, name, *source, **scope), scope.get("globals")
        is_ours = names and names["__name__"].startswith(PACKAGES)
        return _Deferred(name, make) if is_ours else make()

    module._create_fn = create_later
