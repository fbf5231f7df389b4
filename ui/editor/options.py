"""A session's options, the mode and the model, kept in step with the thread."""

import asyncio
from functools import partial
from typing import Any

from acp import schema

from ...domain import markdown
from ...domain.errors import BusyError, InterlockError, UsageError
from ...domain.records import Status
from ...domain.states import SWITCHABLE_MODES
from ...harness.api import Harness
from ..present.advice import for_editor
from ..present.modes import MEANINGS
from .relay import Relay

_MAX_MODELS = 1000


class Options:
    def __init__(self, harness: Harness, relay: Relay, status: Status, why: str) -> None:
        """`why` explains the session's first mode, if that is not draft. The menu shows it."""
        self._descriptions = {mode: f"{meaning.capitalize()}." for mode, meaning in MEANINGS.items()}
        self._descriptions[status.mode] = f"{self._descriptions[status.mode]} {why}".strip()
        self._harness, self._relay, self._thread = harness, relay, status.thread
        self._mode, self._model = status.mode, status.model
        self._models = [status.model] if status.model else []
        self._listing: asyncio.Task[None] | None = None

    def described(self) -> dict[str, Any]:
        """The fields of an answer that opens a session. `modes` is for editors that know no options."""
        modes = [
            schema.SessionMode(id=mode, name=mode.capitalize(), description=self._descriptions[mode])
            for mode in dict.fromkeys([*SWITCHABLE_MODES, self._mode])
        ]
        choices = {
            "mode": (self._mode, [{"value": m.id, "name": m.name, "description": m.description} for m in modes]),
            "model": (self._model, [{"value": name, "name": name} for name in self._models]),
        }
        options = [
            schema.SessionConfigOptionSelect.model_validate(
                {"id": key, "name": key.capitalize(), "category": key, "currentValue": current, "options": offered}
            )
            for key, (current, offered) in choices.items()
            if current
        ]
        state = schema.SessionModeState(current_mode_id=self._mode, available_modes=modes)
        return {"modes": state, "config_options": options}

    def list_models(self) -> None:
        """Asks the endpoint in the background, so that a slow one does not hold up the session."""
        self._listing = self._listing or asyncio.create_task(self._list_models())

    async def _list_models(self) -> None:
        try:
            listed = (await self._harness.models(self._thread))[:_MAX_MODELS]
        except InterlockError:
            return
        if more := [name for name in listed if name not in self._models]:
            self._models += more
            self._announce()

    async def set(self, option: str, value: object) -> None:
        """Any model's name is taken, since a listing leaves out aliases."""
        if option not in ("mode", "model") or not isinstance(value, str):
            raise UsageError(f"There is no such option as {option[:40]!r}. The options are mode and model, both text.")
        if value != (await self.refresh()).mode or option == "model":
            try:
                status = await self._harness.configure(self._thread, **{option: value})
            except BusyError as error:
                raise BusyError("The draft holds changes. Apply it, or send /discard, and then switch.") from error
            if option == "mode" and status.note:
                self._relay.say(markdown.escaped(for_editor(status.note, status.thread)))
            await self.refresh()

    async def refresh(self) -> Status:
        """Tells the editor of a change, wherever it was made."""
        status = await self._harness.status(self._thread)
        before, self._mode, self._model = (self._mode, self._model), status.mode, status.model
        if status.model and status.model not in self._models:
            self._models.append(status.model)
        if status.mode is not before[0]:
            self._relay.put(partial(self._relay.update, schema.CurrentModeUpdate(current_mode_id=status.mode)))
        if (status.mode, status.model) != before:
            self._announce()
        return status

    def _announce(self) -> None:
        update = schema.ConfigOptionUpdate(config_options=self.described()["config_options"])
        self._relay.put(partial(self._relay.update, update))

    async def aclose(self) -> None:
        if self._listing:
            self._listing.cancel()
            await asyncio.wait([self._listing])
