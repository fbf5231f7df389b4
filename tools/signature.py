"""A function's parameters as a schema for the model, and the model's arguments as a call to that function."""

import inspect
import typing
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any

from pydantic import ConfigDict, Field, create_model

from ..domain.errors import CallError, UsageError
from .external import Operation
from .schema import parameters, validated


class Signature:
    def __init__(self, function: Callable[..., object], tool: str) -> None:
        self._tool = tool
        self._parameters = list(inspect.signature(function).parameters.values())
        fields: dict[str, Any] = {}
        for parameter in self._parameters:
            hint = _hint(function, parameter, tool)
            if hint not in (Operation, Operation | None):
                default = ... if parameter.default is Parameter.empty else parameter.default
                # Under an alias, since a pydantic field cannot be named `json`, `schema` or `_x`.
                fields[f"argument {parameter.name}"] = (Annotated[hint, Field(alias=parameter.name)], default)
        try:
            self._model = create_model(tool, __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = parameters(self._model)
        except Exception as error:
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise UsageError(f"A parameter of the tool {tool} has a type that JSON cannot express: {cause}.") from error

    def validate(self, args: Mapping[str, Any]) -> dict[str, Any]:
        try:
            values = validated(self._model, self._tool, args)
        except CallError:
            raise
        except (Exception, SystemExit) as error:  # from one of the user's validators
            raise CallError(f"The arguments for {self._tool} could not be checked: {error!r:.500}") from error
        return {name.removeprefix("argument "): value for name, value in values}

    def bind(self, operation: Operation) -> tuple[list[Any], dict[str, Any]]:
        values = self.validate(operation.args)
        named = {parameter.name: values.get(parameter.name, operation) for parameter in self._parameters}
        return [named.pop(p.name) for p in self._parameters if p.kind is Parameter.POSITIONAL_ONLY], named


def _hint(function: Callable[..., object], parameter: Parameter, tool: str) -> Any:
    where = f"The parameter {parameter.name} of the tool {tool}"
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        raise UsageError(f"{where} takes any number of arguments. Name each one, or take a list or a dict.")
    if parameter.annotation is Parameter.empty:
        raise UsageError(f"{where} has no type. Annotate it, as in {parameter.name}: str.")
    while isinstance(function, partial):
        function = function.func
    # One at a time, so that a return type that exists only for a type checker does no harm.
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        names = getattr(inspect.unwrap(function), "__globals__", {})
        return typing.get_type_hints(holder, names, include_extras=True)["hint"]
    except Exception as error:
        raise UsageError(f"{where} has a type that cannot be resolved: {error}. Define it at the top level.") from error
