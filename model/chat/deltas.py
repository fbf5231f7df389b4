"""Puts calls, and the reasoning and signatures that a provider may need back, together from their deltas."""

import json
from dataclasses import dataclass, field
from typing import Any

from ...domain.messages import ModelCall
from ..assembly import MAX_CALLS
from ..failures import too_large
from ..values import Json, as_list, as_object, as_text, clean, mend, parse_object, plain

_TEXTS = ("reasoning_content", "reasoning")
_GROWING = ("text", "summary")


@dataclass(eq=False)
class _Draft:
    index: int | None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list[str])
    extra_content: Json = field(default_factory=dict[str, object])
    named_again: bool = False
    """Its name came again after the latest arguments: an echo, or the head of the next call."""

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    def is_whole(self) -> bool:
        last = next((piece for piece in reversed(self.pieces) if not piece.isspace()), "")
        return last.rstrip().endswith("}") and parse_object(self.arguments) is not None


class CallAssembly:
    """No provider's `index` or `id` can be trusted alone."""

    def __init__(self) -> None:
        self._drafts: list[_Draft] = []

    def add(self, delta: Json) -> int:
        """Takes one entry of `tool_calls`, and gives the number of characters that it added."""
        function = as_object(delta.get("function"))
        index = delta["index"] if isinstance(delta.get("index"), int) else None
        call_id, name = as_text(delta.get("id")), as_text(function.get("name"))
        given = function.get("arguments")
        arguments = given if isinstance(given, str) else "" if given is None else json.dumps(given, ensure_ascii=False)
        extra_content = as_object(delta.get("extra_content"))
        if not (call_id or name or arguments or extra_content):
            return 0
        draft = self._draft_for(index, call_id, name, arguments)
        head_size = len(draft.id) + len(draft.name)
        draft.id = draft.id or call_id
        draft.named_again = not arguments and bool(draft.pieces) and (draft.named_again or bool(name))
        if name != draft.name:
            draft.name += name
        if arguments:
            draft.pieces.append(arguments)
        merge(draft.extra_content, extra_content)
        extra_size = len(str(extra_content)) if extra_content else 0
        return len(draft.id) + len(draft.name) - head_size + len(arguments) + extra_size

    def _draft_for(self, index: int | None, call_id: str, name: str, arguments: str) -> _Draft:
        peers = [draft for draft in self._drafts if index is None or draft.index == index]
        if not peers:
            return self._begin(index)
        draft = next((peer for peer in reversed(peers) if call_id and peer.id == call_id), peers[-1])
        if name and draft.name:
            if call_id and draft.id and call_id != draft.id:
                return self._begin(index)
            # With no id and no arguments on either side, another name is the rest of this one.
            if name != draft.name and (call_id or arguments or draft.pieces):
                return self._begin(index)
        if arguments.lstrip().startswith("{") and draft.is_whole():
            if name or draft.named_again:
                draft.named_again = False
                return self._begin(index, call_id or draft.id, draft.name)
            if draft.arguments == "{}":
                draft.pieces.clear()  # a placeholder that came with the head
        return draft

    def _begin(self, index: int | None, call_id: str = "", name: str = "") -> _Draft:
        if len(self._drafts) == MAX_CALLS:
            raise too_large(f"{MAX_CALLS:,} calls")
        self._drafts.append(_Draft(index, call_id, name))
        return self._drafts[-1]

    def calls(self, *, cut_off: bool) -> tuple[ModelCall, ...]:
        """If the output limit ended the reply, the last call is cut off, and so is any that is not whole."""
        calls: list[ModelCall] = []
        seen: set[tuple[int | None, str, str, str]] = set()
        for draft in self._drafts:
            # The same index, id, name and arguments are one call sent twice, and it must not run twice.
            identity = (draft.index, draft.id, draft.name, draft.arguments)
            cut = cut_off and (draft is self._drafts[-1] or not draft.is_whole())
            if (draft.id and identity in seen and not cut) or not (draft.name or draft.pieces or cut):
                continue
            seen.add(identity)
            arguments = mend(draft.arguments) if cut or draft.arguments.strip() else "{}"
            extras: Json = {"extra_content": plain(draft.extra_content)} if draft.extra_content else {}
            calls.append(ModelCall(clean(draft.name), arguments, clean(draft.id), cut, extras))
        return tuple(calls)


def merge(into: Json, more: Json) -> None:
    """Adds `more` to `into`, at any depth."""
    for key, value in more.items():
        if as_object(into.get(key)) and isinstance(value, dict):
            merge(into[key], more[key])
        elif value not in (None, "") or key not in into:
            into[key] = value


class _Detail:
    """One block of `reasoning_details`. Its text comes in pieces, and its signature closes it."""

    def __init__(self) -> None:
        self.fields: Json = {}
        self.texts: dict[str, list[str]] = {}

    def continues_with(self, piece: Json) -> bool:
        if self.fields.get("data") or piece.get("data"):
            return False
        if self.fields.get("signature") and any(piece.get(key) for key in _GROWING):
            return False
        pairs = ((self.fields.get(key), piece.get(key)) for key in ("type", "index", "id", "signature"))
        return all(old == new or old in (None, "") or new in (None, "") for old, new in pairs)

    def add(self, piece: Json) -> None:
        merge(self.fields, piece)
        for key in _GROWING:
            if isinstance(piece.get(key), str):
                self.texts.setdefault(key, []).append(piece[key])


class Extras:
    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}
        self._details: list[_Detail] = []
        self._content: Json = {}

    def add(self, delta: Json) -> tuple[str, int]:
        """Takes a delta's fields. Gives its reasoning, once though several fields repeat it, and its size."""
        versions: list[str] = []
        for key in _TEXTS:
            if isinstance(delta.get(key), str):
                self._texts.setdefault(key, []).append(delta[key])
                versions.append(delta[key])
        pieces = [piece for item in as_list(delta.get("reasoning_details")) if (piece := as_object(item))]
        for piece in pieces:
            if not self._details or not self._details[-1].continues_with(piece):
                self._details.append(_Detail())
            self._details[-1].add(piece)
        versions.append("".join(as_text(piece.get(key)) for piece in pieces for key in _GROWING))
        content = as_object(delta.get("extra_content"))
        merge(self._content, content)
        opaque = sum(len(as_text(piece.get(key))) for piece in pieces for key in ("data", "signature"))
        return next(filter(None, versions), ""), max(map(len, versions)) + opaque + (
            len(str(content)) if content else 0
        )

    def collected(self) -> Json:
        fields: dict[str, Any] = _joined(self._texts)
        if self._details:
            fields["reasoning_details"] = [detail.fields | _joined(detail.texts) for detail in self._details]
        if self._content:
            fields["extra_content"] = self._content
        return plain(fields)


def _joined(texts: dict[str, list[str]]) -> dict[str, str]:
    return {key: "".join(pieces) for key, pieces in texts.items()}
