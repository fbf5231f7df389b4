"""Your own tools: `@tool` on a typed function, with hooks for work that goes on at another service."""

import inspect
import math
import re
import typing
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from inspect import Parameter
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, overload

from pydantic import ConfigDict, Field, create_model

from ..domain.errors import CallError, UsageError
from ..domain.messages import ToolSpec
from ..domain.states import Outcome
from .external import External, NotAppliedError, Operation
from .results import as_text
from .schema import parameters, validated
from .tools_file import import_file
from .user_code import invoke

P = ParamSpec("P")
R = TypeVar("R")
HookT = TypeVar("HookT", bound=Callable[[Operation], object])

_ACTIONS = ("cancel", "lookup", "compensate")


class FunctionTool(External, Generic[P, R]):
    """A function that the model may call. It can still be called as the plain function."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        reads_only: bool = False,
        name: str | None = None,
        timeout: float | None = None,
    ) -> None:
        name = _checked_name(function, name)
        _check_options(name, reads_only, timeout)
        update_wrapper(self, function, updated=())
        self._function = function
        self._signature = _Signature(function, name)
        self._hooks: dict[str, Callable[[Operation], object]] = {}
        self.spec = ToolSpec(name, inspect.getdoc(function) or name.replace("_", " "), self._signature.schema)
        self.reads_only = reads_only
        self.timeout_s = timeout

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.spec.name}>"

    def on_cancel(self, hook: HookT) -> HookT:
        """The hook asks the service to stop the operation. Only a lookup can say whether it did."""
        return self._add("cancel", hook)

    def on_lookup(self, hook: HookT) -> HookT:
        """The hook returns an `Outcome`, or True (applied), False (not applied, and never will be) or None."""
        return self._add("lookup", hook)

    def on_compensate(self, hook: HookT) -> HookT:
        """The hook takes back `operation.original`. Returning confirms that it did."""
        return self._add("compensate", hook)

    def check(self, args: Mapping[str, Any]) -> None:
        self._signature.validate(args)

    async def call(self, operation: Operation) -> str:
        try:
            args, kwargs = self._signature.bind(operation)
        except CallError as error:
            raise NotAppliedError(str(error)) from error
        function: Callable[..., object] = self._function
        return as_text(await invoke(partial(function, *args, **kwargs), operation.cancelled, patient=True))

    async def cancel(self, operation: Operation) -> None:
        await self._run("cancel", operation)

    async def lookup(self, operation: Operation) -> Outcome:
        answer = await self._run("lookup", operation)
        if answer is None:
            return Outcome.UNKNOWN
        if isinstance(answer, bool):
            return Outcome.APPLIED if answer else Outcome.NOT_APPLIED
        # Anything else that is merely truthy, such as an HTTP response, confirms nothing.
        if isinstance(answer, str) and answer in tuple(Outcome):
            return Outcome(answer)
        raise TypeError(f"it must return an Outcome, True, False or None, not {as_text(answer)[:80]!r}")

    async def compensate(self, operation: Operation) -> None:
        if await self._run("compensate", operation) is False:
            raise CallError("the hook returned False (raise NotAppliedError to say that it changed nothing)")

    def _add(self, action: str, hook: HookT) -> HookT:
        try:
            inspect.signature(hook).bind(None)
        except TypeError:
            raise UsageError(f"The {action} hook of {self.spec.name} must take one argument, the Operation.") from None
        _refuse_generator(hook, f"The {action} hook of {self.spec.name}")
        self._hooks[action] = hook
        self.actions = tuple(known for known in _ACTIONS if known in self._hooks)
        return hook

    async def _run(self, action: str, operation: Operation) -> object:
        return await invoke(partial(self._hooks[action], operation), operation.cancelled, patient=False)


@overload
def tool(
    function: Callable[P, R], /, *, reads_only: bool = False, name: str | None = None, timeout: float | None = None
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, reads_only: bool = False, name: str | None = None, timeout: float | None = None
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    reads_only: bool = False,
    name: str | None = None,
    timeout: float | None = None,
) -> object:
    """Offers a typed function to the model, described by its docstring.

    Each call asks for approval, unless the tool `reads_only`. After `timeout` seconds it is asked to stop.
    A parameter annotated `Operation` is filled in by Interlock, and the model does not see it.
    """

    def decorate(function: Callable[P, R]) -> FunctionTool[P, R]:
        return FunctionTool(function, reads_only=reads_only, name=name, timeout=timeout)

    return decorate if function is None else decorate(function)


def load_tools(path: Path) -> list[FunctionTool[..., Any]]:
    """Runs a Python file, and returns the tools that it defines or imports."""
    # Not `isinstance`, which would run the code of a lazy proxy.
    values: list[Any] = [value for value in vars(import_file(path)).values() if type(value) is FunctionTool]
    found: dict[str, FunctionTool[..., Any]] = {}
    for value in values:
        if found.setdefault(value.spec.name, value) is not value:
            raise UsageError(f"{path} has two tools named {value.spec.name}. Rename one, with @tool(name=...).")
    if not found:
        raise UsageError(f"{path} has no tools. Put @tool (from interlock import tool) above a typed function.")
    return list(found.values())


def _checked_name(function: object, name: object) -> str:
    if not callable(function):
        raise UsageError("@tool takes a function. Give its options by keyword, as in @tool(name=...).")
    name = getattr(function, "__name__", None) if name is None else name
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise UsageError(f"{name!r} cannot name a tool. Use @tool(name=...) with 1 to 64 of A-Z, a-z, 0-9, _ and -.")
    _refuse_generator(function, f"The tool {name}")
    return name


def _refuse_generator(function: object, what: str) -> None:
    """Refuses a generator function: calling one runs none of its code, which would look like success."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"{what} is a generator. Use return instead of yield.")


def _check_options(name: str, reads_only: object, timeout: object) -> None:
    if not isinstance(reads_only, bool):
        raise UsageError(f"reads_only of the tool {name} must be True or False.")
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise UsageError(f"The timeout of the tool {name} must be a positive number of seconds, or None.")


class _Signature:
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
