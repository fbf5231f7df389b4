"""Helps to choose a model when none is set, and saves the choice. It never asks for a key, and stores none."""

import json
import os
import re
import tomllib
from pathlib import Path

from ...domain.errors import UsageError
from ...domain.options import checked_endpoint
from ...domain.settings import Settings
from .invocation import Invocation

_OLLAMA = "http://localhost:11434/v1"
_KEY_IN_ADDRESS = re.compile(r"[?&][\w-]*(key|token|secret)=", re.IGNORECASE)
# name, a model to suggest, and the variable that holds its key
_PROVIDERS = {
    "1": ("OpenAI", "gpt-6.2-sol", "OPENAI_API_KEY"),
    "2": ("Anthropic", "claude-sonnet-5-5", "ANTHROPIC_API_KEY"),
    "3": ("Ollama, or another server with OpenAI's protocol", "gemma4", None),
}


async def choose_model(invocation: Invocation, settings: Settings) -> None:
    """Sets the invocation's flags too. If the person leaves, nothing is set, and the usual error follows."""
    from .line_editor import read_line

    screen = invocation.out
    screen.say(("bold", "No model is set. Where does yours run?"))
    for number, (name, _, variable) in _PROVIDERS.items():
        state = f"  ({variable} is {'set' if settings.environment.get(variable) else 'not set'})" if variable else ""
        screen.say(f"  {number}. {name}", ("dim", state))
    while (number := await read_line(screen, "A number (empty to leave): ")) not in _PROVIDERS:
        if not number:
            return
        screen.say(("red", "Type 1, 2 or 3."))
    _, suggested, variable = _PROVIDERS[number]
    chosen: dict[str, str] = {}
    usual = invocation.flags.get("base_url") or settings.named_endpoint or _OLLAMA
    while variable is None and not chosen:
        if (url := await read_line(screen, f"Its address (empty for {usual}): ")) is None:
            return
        try:
            if _KEY_IN_ADDRESS.search(url := url or usual) or settings.masked(url) != url:
                raise UsageError("That address holds a key. A key belongs in OPENAI_API_KEY, and is never saved.")
            chosen["base_url"] = checked_endpoint(url, "The address")
        except UsageError as error:
            screen.say(("red", str(error)))
    while (model := await read_line(screen, f"The model (empty for {suggested}): ")) and not _is_name(model, settings):
        screen.say(("red", "That is not a model's name. A key belongs in the environment, and is never saved."))
    if model is None:
        return
    chosen["model"] = model or suggested
    invocation.flags |= chosen
    try:
        _save(settings.config_file, chosen)
        screen.say(("dim", f"Saved in {settings.config_file}. `interlock doctor` checks it."))
    except (OSError, ValueError) as error:
        screen.say(("yellow", f"This applies to this chat only, since {settings.config_file} was not written: {error}"))


def _is_name(text: str, settings: Settings) -> bool:
    is_key = text.startswith("sk-") or settings.masked(text) != text
    return text.isprintable() and " " not in text and len(text) <= 200 and not is_key


def _save(file: Path, chosen: dict[str, str]) -> None:
    """The new lines go first, where they are outside every table. The rest of the file stays as it is."""
    if (file := file.resolve()).exists() and not file.is_file():
        raise ValueError("it is not a regular file")
    old = file.read_text("utf-8-sig") if file.exists() else ""
    kept = tomllib.loads(old)
    lines = [
        f"{name} = {json.dumps(text, ensure_ascii=False)}\n" for name, text in chosen.items() if kept.get(name) != text
    ]
    tomllib.loads(new := "".join(lines) + old)  # raises if the file sets one of them already
    file.parent.mkdir(parents=True, exist_ok=True)
    scratch = file.with_name(f".{file.name}.{os.getpid()}")
    scratch.touch(0o600)
    scratch.write_text(new, "utf-8")
    scratch.replace(file)
