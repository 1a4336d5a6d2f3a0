"""Lets a command take one dataclass in place of the many flags that are its fields."""

import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees a flag for each field of a parameter that is a dataclass, and `command` gets the dataclass."""
    groups: dict[str, Any] = {}
    flags: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            flags += inspect.signature(groups[name]).parameters.values()
        else:
            flags.append(parameter)

    @wraps(command)
    def flat_command(**arguments: Any) -> None:
        for name, group in groups.items():
            values = {field.name: arguments.pop(field.name) for field in fields(group)}
            arguments[name] = group(**values)
        command(**arguments)

    # Only among keyword-only parameters may a required one follow one that has a default.
    flags = [flag.replace(kind=inspect.Parameter.KEYWORD_ONLY) for flag in flags]
    flat_command.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    flat_command.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return flat_command
