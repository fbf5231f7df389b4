"""The model behind an endpoint that speaks Chat Completions, Responses or Messages."""

import asyncio
import difflib
import importlib
import itertools
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..domain.advice import Advice, Advised, Do
from ..domain.errors import ModelError
from ..domain.messages import Listener, Prompt, Reply, ToolSpec, Usage, UserMessage
from ..domain.states import Api
from . import adaptations, catalog
from .address import Address, Wording
from .assembly import Assembly
from .catalog import ModelInfo, entries_in, entry_for, info_of
from .chat.reply import ChatAssembly
from .chat.request import ChatWriter
from .failures import CHECK_TOOLS, OTHER_MODEL, AttemptError, Backoff, Kind
from .history import RequestOptions, RequestWriter
from .messages.reply import MessagesAssembly
from .messages.request import MESSAGES_LIMIT, MessagesWriter
from .responses.reply import ResponsesAssembly
from .responses.request import ResponsesWriter
from .values import clean, parse_object

if TYPE_CHECKING:
    from .transport import Transport

_CODECS: dict[Api, tuple[type[RequestWriter], type[Assembly]]] = {
    Api.CHAT: (ChatWriter, ChatAssembly),
    Api.RESPONSES: (ResponsesWriter, ResponsesAssembly),
    Api.MESSAGES: (MessagesWriter, MessagesAssembly),
}
_SDKS = {
    Api.CHAT: ("openai", "chat.completions.completions"),
    Api.RESPONSES: ("openai", "responses.responses"),
    Api.MESSAGES: ("anthropic", "messages.messages"),
}
"""Each SDK, and the module of its typed call, which the client would otherwise import on the event loop."""
_LISTING_S = 3.0
_CHECK_S = 12.0
_PROBE = Prompt(
    "You are testing a connection. Use the tool that you are given.",
    [UserMessage("Call the tool `ping` with the word ok.")],
    [ToolSpec("ping", "Tests the connection.", {"type": "object", "properties": {"word": {"type": "string"}}})],
)
_ANSWER_NOW = UserMessage("Your last reply ended before you said anything. Think briefly, then answer or call a tool.")


def load_sdk(api: Api) -> Any:
    """Imports the protocol's SDK, which is slow. Call it in a thread while something else goes on."""
    # The openai SDK takes httpx from `sys.modules` if it is there, and fails while another thread is still importing
    # it for LangGraph. An import waits for that thread.
    with suppress(ImportError):
        importlib.import_module("httpx")
    importlib.import_module(".transport", __package__)
    sdk, resource = _SDKS[api]
    importlib.import_module(f"{sdk}.resources.{resource}")
    return importlib.import_module(sdk)


class Endpoint:
    """A `Model` for one event loop. It takes its address and key from its arguments, never the environment."""

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None,
        key: str | None,
        api: Api = Api.CHAT,
        key_name: str = "OPENAI_API_KEY",
        effort: str | None = None,
        max_output_tokens: int | None = None,
        extra_body: Mapping[str, Any] = {},
        extra_headers: Mapping[str, str] = {},
        stall_s: float = 120,
        attempts: int = 5,
        send_reasoning: bool = True,
        key_note: str = "",
    ) -> None:
        """Raises `UsageError` for a URL, a key or a header that could not be sent."""
        api = Api(api)
        self._model = model
        self._address = Address(base_url, api)
        self._key = (key or "").strip()
        self._headers = {name: value.strip() for name, value in extra_headers.items()}
        self._wording = Wording(
            self._address, key=self._key, key_name=key_name, key_note=key_note, headers=self._headers
        )
        self._wording.check_credentials()
        self._stall_s = stall_s
        self._attempts = attempts
        self._transport: Transport | None = None
        self._info: ModelInfo | None = None
        self._is_priced = True
        options = RequestOptions(
            model=model,
            url=self._address.shown,
            api=api,
            effort=effort,
            max_output_tokens=max_output_tokens,
            extra_body=extra_body,
            send_reasoning=send_reasoning,
            chosen_limit=MESSAGES_LIMIT if api is Api.MESSAGES else None,
            needs_reasoning=self._address.shown.startswith("https://api.deepseek.com"),
        )
        self._use(options)

    @property
    def api(self) -> Api:
        """The protocol in use, which changes if the endpoint points to another."""
        return self._writer.options.api

    @property
    def origin(self) -> str:
        return self._writer.options.origin

    async def reply(self, prompt: Prompt, listener: Listener) -> Reply:
        backoff, discarded = Backoff(self._attempts), list[Usage]()
        try:
            return await self._ask(prompt, listener, backoff, self._stall_s, discarded)
        except AttemptError as error:
            failure = error
        if billed := [usage for usage in discarded if usage.output_tokens]:
            listener.spent(_with_discarded(billed[-1], billed[:-1]))
        raise self._wording.error(failure, backoff.failures)

    async def check(self) -> str:
        """Asks the model for a call, as a task would, and says what that confirmed. Raises `ModelError`."""
        try:
            reply = await self._ask(_PROBE, Listener(), Backoff(1), min(self._stall_s, _CHECK_S), [])
        except AttemptError as error:
            failure = error
        else:
            if reply.calls:
                return f"{self._address.shown} answered over {self.api}, and {self._model} called a tool"
            cause = f"{self._model} answered with text when it was asked to call a tool. {CHECK_TOOLS.cause}"
            raise ModelError(cause, advice=CHECK_TOOLS.advice)
        entries = entries_in(await self._listing()) if failure.status in (400, 404) else {}
        if entries and not entry_for(self._model, entries):
            nearest = ", ".join(difflib.get_close_matches(self._model, entries, n=3, cutoff=0))
            failure.cause = f"neither lists nor accepts the model {self._model}"
            failure.advice = Advised(f"It lists others, such as {self._wording.quote(nearest)}.", OTHER_MODEL)
        raise self._wording.error(failure, 1)

    async def describe(self) -> ModelInfo:
        """What the endpoint's listing says of the model. It is asked once; after a failure, nothing is known."""
        if self._info is None:
            # Anthropic's listing comes in pages, and leaves out aliases.
            entry = parse_object(await self._listing(clean(self._model))) if self.api is Api.MESSAGES else None
            if not entry or "id" not in entry:
                entry = entry_for(self._model, entries_in(await self._listing()))
            self._info = info_of(entry)
        return self._info

    async def models(self) -> list[str]:
        return sorted(entries_in(await self._listing()))

    async def context_tokens(self) -> int | None:
        """How much of the model's context a thread fills: all of it, or what costs the lowest price."""
        step = await asyncio.to_thread(catalog.price_step_tokens, self._model, self._address.shown)
        return min(filter(None, (await self.window_tokens(), step)), default=None)

    async def window_tokens(self) -> int | None:
        """The model's context size, from the catalog for a well-known host and else from the endpoint."""
        known = await asyncio.to_thread(catalog.context_tokens, self._model, self._address.shown)
        return known or (await self.describe()).context_tokens

    async def aclose(self) -> None:
        transport, self._transport = self._transport, None
        if transport is not None:
            await transport.aclose()

    def _use(self, options: RequestOptions) -> None:
        self._writer = _CODECS[options.api][0](options)

    async def _connect(self) -> "Transport":
        if self._transport is None:
            # In a thread, so that a cancel is heard while the SDK loads.
            sdk = await asyncio.to_thread(load_sdk, self.api)
            from .transport import connect

            self._transport = self._transport or connect(sdk, self._address, self._key, self._headers)
        return self._transport

    async def _listing(self, model: str | None = None) -> str:
        try:
            return await (await self._connect()).listing(model, min(self._stall_s, _LISTING_S))
        except (AttemptError, ValueError):  # the SDK refuses a name such as ".."
            return ""  # some keys may ask a model but not list it, and some servers have no listing

    async def _ask(
        self, prompt: Prompt, listener: Listener, backoff: Backoff, stall_s: float, discarded: list[Usage]
    ) -> Reply:
        """Makes attempts until one gives a reply, adding to `discarded`. Raises the `AttemptError` of the last."""
        noticed = {""}
        for attempt in itertools.count(2):
            writer, started, delay_s = self._writer, time.monotonic(), 0.0
            request = writer.request(prompt)
            assembly = _CODECS[writer.options.api][1](listener, request.body)
            try:
                transport = await self._connect()
                listener.admit()
                await transport.stream(writer.options.api, request, assembly, stall_s)
                reply = replace(assembly.reply(), usage=await self._priced(assembly))
                if raised := adaptations.after_cut_off(reply, writer.options):
                    discarded.append(reply.usage)
                    self._use(raised)
                    why = f"cut the reply off at {reply.usage.output_tokens:,} tokens, so a higher limit is asked for"
                elif reply.calls or _has_answer(reply.text):
                    extras = {**reply.extras, **request.stamp} if reply.extras else {}
                    usage = _with_discarded(reply.usage, discarded)
                    return replace(reply, usage=usage, extras=extras, origin=writer.options.origin)
                else:
                    discarded.append(reply.usage)
                    prompt, why = _ask_for_answer(prompt, reply), "sent thinking and no answer"
            except AttemptError as failure:
                why = self._wording.cause(failure)
                if failure.kind is Kind.SAFETY:
                    discarded.append(await self._priced(assembly))
                if change := adaptations.after_failure(failure, writer, prompt, request):
                    self._adopt(change, listener, noticed)
                    if not assembly.size:
                        continue
                elif (delay_s := backoff.delay_after(failure, time.monotonic() - started)) is None:
                    raise
            listener.retrying(attempt, delay_s, f"the endpoint {why}")
            await asyncio.sleep(delay_s)
        raise AssertionError("unreachable")

    def _adopt(self, change: adaptations.Change, listener: Listener, noticed: set[str]) -> None:
        before = self.api
        self._use(change.options)
        if change.notice not in noticed:
            noticed.add(change.notice)
            listener.notice(change.notice)
        if self.api is not before:
            listener.switched(self.api)

    async def _priced(self, assembly: Assembly) -> Usage:
        usage, writes = assembly.usage, (assembly.cache_write_tokens, assembly.hour_write_tokens)
        if usage.cost_usd is not None or not usage.input_tokens or not self._is_priced:
            return usage
        cost_usd = await asyncio.to_thread(catalog.cost_usd, self._model, self._address.shown, usage, *writes)
        self._is_priced = cost_usd is not None
        return replace(usage, cost_usd=cost_usd)


def _has_answer(text: str) -> bool:
    """Whether there is text besides thinking, which some servers send as text between tags."""
    return bool((text.partition("</think>")[2] if text.lstrip().startswith("<think>") else text).strip())


def _ask_for_answer(prompt: Prompt, empty: Reply) -> Prompt:
    """The prompt that follows a reply with neither an answer nor calls. Only thinking gets one, and only once."""
    if not (empty.cut_off or empty.extras or empty.text.strip()):
        raise AttemptError(Kind.PASSING, "sent an empty reply", Advised("Try again.", OTHER_MODEL))
    if prompt.messages and prompt.messages[-1] is _ANSWER_NOW:
        cause = "reached its output limit before it said anything" if empty.cut_off else "sent thinking and no answer"
        advice = Advised("Raise INTERLOCK_MAX_OUTPUT_TOKENS.", Advice(Do.SET_EFFORT, "low"), OTHER_MODEL)
        raise AttemptError(Kind.OUTPUT_LIMIT if empty.cut_off else Kind.FINAL, f"{cause}, twice", advice)
    return replace(prompt, messages=[*prompt.messages, _ANSWER_NOW])


def _with_discarded(usage: Usage, discarded: list[Usage]) -> Usage:
    """Adds the output and cost of replies that were not used. `input_tokens` stays the size of one prompt."""
    costs = [each.cost_usd for each in (usage, *discarded) if each is usage or each.output_tokens]
    return replace(
        usage,
        output_tokens=usage.output_tokens + sum(each.output_tokens for each in discarded),
        cost_usd=None if None in costs else sum(cost or 0.0 for cost in costs),
    )
