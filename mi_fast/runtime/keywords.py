"""Makes a wrong keyword in a call to the Python API a `UserError`, as a wrong flag is on the command line."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from mi_fast.runtime.errors import UserError, suggestion

Function = TypeVar("Function", bound=Callable[..., Any])

_NAMED_KINDS = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def _keywords_of(taker: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(taker).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind in _NAMED_KINDS and parameter.name != "self"]


def checked_keywords(*passed_on_to: Callable[..., Any]) -> Callable[[Function], Function]:
    """A decorator. `passed_on_to` are whatever the function hands its `**keywords` to."""

    def decorate(function: Function) -> Function:
        known = _keywords_of(function) + [keyword for taker in passed_on_to for keyword in _keywords_of(taker)]

        @wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for keyword in keywords:
                if keyword not in known:
                    hint = suggestion(keyword, known) or f"; it takes {', '.join(known)}"
                    raise UserError(f"{function.__name__} has no keyword {keyword!r}{hint}")
            return function(*arguments, **keywords)

        return cast(Function, checked)

    return decorate
