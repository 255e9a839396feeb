"""Putting our own code around one of fairseq's functions."""

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def around(owner: object, name: str) -> Callable[[Function], None]:
    """The decorated function takes the place of `owner.name`, and gets the original first."""

    def replace(wrapper: Function) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, wrapped)

    return replace
