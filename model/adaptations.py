"""Changes a request so that an endpoint that refused it may take it.

Providers share no codes for these refusals, so their words are matched. No change can be made twice, so retries end.
"""

import io
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from ..domain.advice import Advice, Advised, Do
from ..domain.messages import AssistantMessage, Image, Prompt, Reply, UserMessage
from ..domain.states import Api
from .failures import OUTPUT_LIMIT, AttemptError, Kind
from .history import Request, RequestOptions, RequestWriter, is_sent, reasoning_digest, sent_tools

_RAISED_LIMIT = 32_000
_LEAST_LIMIT = 1024
_HOSTS_LIMITS = (1024, 2048, 4096, 8192)
_NO_NOTES = "The endpoint refused to send the model's notes between calls, so a call may come with no explanation."
_MOST_TOOLS = re.compile(
    r"(?:at most|up to|maximum(?: of)?|more than) (\d{1,4}) (?:tools|functions)"
    r"|\btools['\"`: ].{0,80}?(?:maximum (?:length|number of items is)|at most) (\d{1,3})\b(?! char)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Change:
    options: RequestOptions
    notice: str = ""
    """For the user, if the change is one that they would notice."""


def after_failure(failure: AttemptError, writer: RequestWriter, prompt: Prompt, request: Request) -> Change | None:
    """What to change after `writer` wrote `prompt` as `request`, and the endpoint refused it."""
    options, said = writer.options, f"{failure.code} {failure.said[:2000]}"
    if failure.kind in (Kind.KEY, Kind.NO_CREDIT, Kind.SAFETY) or failure.status in (0, 429):
        return None
    if options.api is Api.CHAT and failure.status < 500 and _says(said, r"/responses\b|responses (api|endpoint)"):
        notice = f"{options.model} takes tools only over Responses, which is used from now on."
        switched = replace(options, api=Api.RESPONSES, refused_fields=frozenset())
        return Change(switched, Advised(notice, Advice(Do.SET_API, Api.RESPONSES)))
    if change := _without_images(failure, options, prompt):
        return change
    if failure.kind not in (Kind.REFUSED, Kind.OVERFLOW):
        return None
    for name, pattern in writer.OPTIONAL.items():
        without = replace(options, refused_fields=options.refused_fields | {name})
        if _says(said, pattern) and type(writer)(without).request(prompt).body != request.body:
            return Change(without, _NO_NOTES if name == "updates" else "")
    if change := _without_tools(said, options, prompt):
        return change
    changed = _with_lower_limit(failure, options)
    if not changed and failure.kind is Kind.REFUSED:
        changed = _with_other_reasoning(said, options, prompt)
    return Change(changed) if changed else None


def after_cut_off(reply: Reply, options: RequestOptions) -> RequestOptions | None:
    """A higher output limit, if none was sent and the reply ended at one that hosts apply by default."""
    is_unset = options.max_output_tokens is None and options.chosen_limit is None
    at_default = any(abs(reply.usage.output_tokens - limit) <= 2 for limit in _HOSTS_LIMITS)
    return replace(options, chosen_limit=_RAISED_LIMIT) if reply.cut_off and is_unset and at_default else None


def _says(said: str, pattern: str) -> bool:
    return bool(re.search(pattern, said, re.IGNORECASE))


def _with_lower_limit(failure: AttemptError, options: RequestOptions) -> RequestOptions | None:
    limit, said = options.chosen_limit, failure.said[:2000]
    if options.max_output_tokens or not limit:
        return None
    numbers = [int(digits.replace(",", "")) for digits in re.findall(r"(?<![\w.-])\d{1,9}(?:,\d{3}){0,2}\b", said)]
    if not OUTPUT_LIMIT.search(said) and not (limit in numbers and _says(said, "completion|output")):
        return None
    named = [number for number in numbers if _LEAST_LIMIT <= number < limit]
    lower = max(named) if named and failure.kind is Kind.REFUSED else limit // 2
    # Under 4,096 tokens of room, the cure for an overflow is a shorter history.
    if lower >= (_LEAST_LIMIT if failure.kind is Kind.REFUSED else 4096):
        return replace(options, chosen_limit=lower)
    return None if options.api is Api.MESSAGES else replace(options, chosen_limit=0)


def _with_other_reasoning(said: str, options: RequestOptions, prompt: Prompt) -> RequestOptions | None:
    if options.api is Api.CHAT and _says(said, "missing|must be passed"):
        wanted = "reasoning_content" in said and not options.needs_reasoning
        return replace(options, needs_reasoning=True) if wanted else None
    lacks_thinking = _says(said, r"(thinking|reasoning).{0,80}(missing|must be passed)|expected .thinking")
    if options.api is Api.MESSAGES and lacks_thinking and not options.needs_reasoning:
        return replace(options, needs_reasoning=True)
    sent = {
        reasoning_digest(message)
        for message in prompt.messages
        if isinstance(message, AssistantMessage)
        and message.origin.startswith(options.origin_prefix)
        and (message.extras or any(each.call.extras for each in message.calls))
    }
    if not options.send_reasoning or sent <= options.refused_reasoning:
        return None
    if _says(said, r"signature|different conversation|encrypted.content|thinking.{0,3} blocks?|\brs_\w+"):
        return replace(options, refused_reasoning=options.refused_reasoning | sent)
    if _says(said, r"reasoning(?!.?effort)|extra_content") and not _says(said, "effort|missing|must be passed"):
        return replace(options, send_reasoning=False, needs_reasoning=False)
    return None


def _without_tools(said: str, options: RequestOptions, prompt: Prompt) -> Change | None:
    """Leaves out refused MCP tools, named `server__tool`. Other tools stay, since a task needs them."""
    names = [spec.name for spec in sent_tools(prompt, options)]
    if most := _MOST_TOOLS.search(said):
        room = int(most[1] or most[2])
        refused = [name for name in names if "__" in name][::-1][: max(len(names) - room, 0)]
        cause = f"takes at most {room} tools"
    elif _says(said, "schema|parameters|description"):
        words = set(re.findall(r"[\w-]+", said))
        places = re.findall(r"\b(?:tools|function_declarations)[.\[](\d{1,4})", said)
        named = [name for name in names if name in words] or (names[int(places[-1]) :][:1] if places else [])
        refused, cause = [name for name in named if "__" in name], "refused a tool's definition"
    else:
        return None
    if not refused:
        return None
    which = ", ".join(sorted(refused)[:10]) + (f" and {len(refused) - 10} more" if refused[10:] else "")
    notice = f"The endpoint {cause}, so Interlock left out {which}. Choose tools with the server's disabledTools."
    return Change(replace(options, refused_tools=options.refused_tools | set(refused)), notice)


def _without_images(failure: AttemptError, options: RequestOptions, prompt: Prompt) -> Change | None:
    said = failure.said[:2000]
    about_images = _says(said, r"image|\bvision|multi.?modal|content.{0,20} must be a string")
    if failure.kind is Kind.OVERFLOW and _says(said, "token|context"):
        return None
    images = _images_in(prompt, options) if about_images or failure.status == 413 else []
    if not images:
        return None
    if not about_images or _says(said, r"too many|(at most|up to|maximum( of)?|more than) \d+ image|number of images"):
        refused, cause = images[: (len(images) + 1) // 2], "so many images at once, so the oldest are"
        advice = "Attach again any that still matter."
    elif _says(said, r"too (large|big)|exceed|dimension|pixels"):
        size = _longest_side if _says(said, "dimension|pixels") else _bytes_of
        refused, cause = [max(images, key=size)], "an image as too large, so it is"
        advice = "Attach a smaller copy."
    elif _says(said, r"(process|decode|load|valid|unsupported) (the )?image\b|corrupt|image (format|data)|media.type"):
        refused, cause = images[-1:], "an image that it cannot read, so it is"
        advice = "Attach it as a PNG or JPEG file."
    else:
        notice = f"{options.model} takes no images, so they are left out. To show it one, choose a model with vision."
        return Change(replace(options, takes_images=False), notice)
    changed = replace(options, refused_images=options.refused_images | {image.digest for image in refused})
    return Change(changed, f"The endpoint refused {cause} left out. {advice}")


def _bytes_of(image: Image) -> int:
    return len(image.data)


def _longest_side(image: Image) -> int:
    from PIL import Image as Pillow

    with suppress(OSError), Pillow.open(io.BytesIO(image.data)) as picture:
        return max(picture.size)
    return 0


def _images_in(prompt: Prompt, options: RequestOptions) -> list[Image]:
    holders = (each for one in prompt.messages for each in ((one,) if isinstance(one, UserMessage) else one.calls))
    return [image for holder in holders for image in holder.images if is_sent(image, options)]
