"""The ACP SDK's own client, in front of a real `interlock acp` process."""

import asyncio
import json
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import acp
import forks
import pytest
from acp import schema
from kit import INTERLOCK, PATIENCE_S

_FORKING = SimpleNamespace(**vars(subprocess) | {"Popen": forks.Popen})
"""`subprocess` for asyncio, which has no other way to be given the class that starts a process."""


class Editor:
    """Keeps the agent's messages as they were on the wire, and leaves each permission request to the test."""

    def __init__(self, shop):
        self.shop, self.heard, self.asked = shop, [], asyncio.Queue()
        self.buffers = None
        """Set it before `start` for an editor that shares its buffers: the unsaved ones, by file name."""

    async def start(self, *flags, env=None):
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "stderr": self.log}
        with patch.object(asyncio.unix_events, "subprocess", _FORKING):
            self.process = await asyncio.create_subprocess_exec(
                *INTERLOCK, "acp", *flags, cwd=self.shop.root, env=env or self.shop.env, **pipes
            )
        self.agent = acp.connect_to_agent(self, self.process.stdin, self.process.stdout, observers=[self._observe])
        able = schema.ClientCapabilities(fs=schema.FileSystemCapabilities(read_text_file=self.buffers is not None))
        self.greeting = await self.agent.initialize(protocol_version=acp.PROTOCOL_VERSION, client_capabilities=able)

    async def read_text_file(self, session_id, path, **_):
        text = self.buffers.get(Path(path).name, Path(path).read_text())
        if isinstance(text, Exception):
            raise text
        return schema.ReadTextFileResponse(content=text)

    async def set(self, option, value):
        answer = await self.agent.set_config_option(session_id=self.session, config_id=option, value=value)
        return {one.id: one.current_value for one in answer.config_options}

    def _observe(self, event):
        if event.direction == "incoming":
            self.heard.append(event.message)

    async def session_update(self, session_id, update, **_):
        pass

    async def request_permission(self, session_id, tool_call, options, **_):
        choice = asyncio.get_running_loop().create_future()
        self.asked.put_nowait((tool_call, options, choice))
        chosen = await choice
        outcome = schema.AllowedOutcome(option_id=chosen) if chosen else schema.DeniedOutcome()
        return schema.RequestPermissionResponse(outcome=outcome)

    async def permission(self):
        return await asyncio.wait_for(self.asked.get(), PATIENCE_S)

    async def choose(self, kind):
        shown, options, choice = await self.permission()
        choice.set_result(next(option.option_id for option in options if option.kind == kind))
        return shown

    async def new(self, *servers):
        self.opened = await self.agent.new_session(cwd=str(self.shop.ws), mcp_servers=list(servers))
        self.session = self.opened.session_id

    async def load(self, name):
        self.heard.clear()
        self.opened = await self.agent.load_session(cwd=str(self.shop.ws), session_id=name, mcp_servers=[])
        self.session = name

    def prompt(self, *blocks):
        """Forgets what was heard so far. The task gives the stop reason."""

        async def send():
            return (await self.agent.prompt(session_id=self.session, prompt=blocks)).stop_reason

        blocks = [schema.TextContentBlock(text=block) if isinstance(block, str) else block for block in blocks]
        self.heard.clear()
        return asyncio.create_task(send())

    async def steer(self, text):
        params = {"sessionId": self.session, "prompt": [{"type": "text", "text": text}]}
        return (await self.agent.ext_method("session/steering", params))["outcome"]

    def updates(self, *kinds):
        """Only those that came before the latest answer, if there is one."""
        answers = [index for index, message in enumerate(self.heard) if "method" not in message]
        sent = [message for message in self.heard[: max(answers, default=None)] if "method" in message]
        found = [message["params"]["update"] for message in sent if message["method"] == "session/update"]
        return [update for update in found if update["sessionUpdate"] in kinds]

    def said(self, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.updates(kind))

    def calls(self):
        """Each call as the editor shows it now."""
        shown = {}
        for update in self.updates("tool_call", "tool_call_update"):
            assert (update["sessionUpdate"] == "tool_call") == (update["toolCallId"] not in shown)
            shown.setdefault(update["toolCallId"], {}).update(update)
        return list(shown.values())

    def has_heard(self, text):
        return text in json.dumps(self.heard)

    def stderr(self):
        self.log.seek(0)
        return self.log.read().decode()

    async def leave(self):
        self.process.stdin.close()
        try:
            return await asyncio.wait_for(self.process.wait(), PATIENCE_S)
        finally:
            if self.process.returncode is None:
                self.process.kill()
            await self.agent.close()


@pytest.fixture
async def editor(shop):
    editor = Editor(shop)
    yield editor
    code = await editor.leave()
    with editor.log:
        assert code == 0 and "Traceback" not in editor.stderr(), editor.stderr()
