"""Holds the public functions to their annotations, so that a wrong argument is a CnnpipeError and not a crash."""

import functools
import inspect
import numbers
import reprlib
from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Any, Literal, Protocol, TextIO, TypeAliasType, get_args, get_origin, runtime_checkable

import numpy as np

from cnnpipe.errors import UsageError

_BROADER: dict[Any, Any] = {int: numbers.Integral, float: numbers.Real, bool: (numbers.Integral, np.bool_)}


@runtime_checkable
class ArrayLike(Protocol):
    """A NumPy array, or anything that turns into one: xarray, pandas, Zarr or PyTorch."""

    def __array__(self, *arguments: Any, **keywords: Any) -> Any: ...


def public[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            if not _matches(value, signature.parameters[name].annotation):
                given = f"a {type(value).__name__}" if isinstance(value, ArrayLike) else reprlib.repr(value)
                raise UsageError(
                    f"`{name}` of {function.__name__} cannot be {given}; see help(cnnpipe.{function.__name__})"
                )
        return function(*arguments, **keywords)

    return checked


def also_takes[Function: Callable[..., Any]](other: Callable[..., Any]) -> Callable[[Function], Function]:
    """Show, and check, a function's **options as the keywords of the function that it hands them to."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = {name: value for name, value in signature.parameters.items() if value.kind != value.VAR_KEYWORD}
        borrowed = [value for name, value in inspect.signature(other).parameters.items() if name not in own]
        function.__signature__ = signature.replace(parameters=[*own.values(), *borrowed])  # type: ignore[attr-defined]
        return function

    return decorate


def _matches(value: object, annotation: Any) -> bool:
    if isinstance(annotation, TypeAliasType):
        return _matches(value, annotation.__value__)
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return any(_matches(value, part) for part in parts)
    if origin is Literal:  # The settings name the choices.
        return isinstance(value, str)
    if origin is Sequence:
        is_listed = isinstance(value, Sequence | set) or (isinstance(value, np.ndarray) and value.ndim == 1)
        return is_listed and not isinstance(value, str | bytes) and all(_matches(item, parts[0]) for item in value)  # type: ignore[attr-defined]
    if origin is Mapping:
        return isinstance(value, Mapping) and all(_matches(item, parts[1]) for item in value.values())
    if annotation is TextIO:
        return hasattr(value, "write")
    if annotation is ArrayLike:
        return isinstance(value, ArrayLike) and not isinstance(value, type | np.generic)
    return annotation is Any or isinstance(value, _BROADER.get(annotation) or origin or annotation)
