"""What an editor sends, in Interlock's terms: a prompt's blocks as a message, and its MCP servers as `mcpServers`."""

import base64
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from acp import schema

from ...domain.errors import UsageError
from ...domain.markdown import fence_for

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)
Server = schema.McpServerStdio | schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


@dataclass(frozen=True)
class Message:
    typed: str
    """With each resource's name where the user mentioned it."""
    attached: str
    images: Sequence[bytes]

    def refuse_images(self, why: str) -> None:
        if self.images:
            raise UsageError(f"An image can only go with a new task, and {why}. Nothing was sent: leave the image out.")


def message_in(blocks: Sequence[Block], workspace: Path) -> Message:
    typed: list[str] = []
    attached: list[str] = []
    images: list[bytes] = []
    after_text = False
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                piece = block.text
            case schema.ResourceContentBlock():
                piece = _name(block.uri, workspace)
            case schema.ImageContentBlock(data=data):
                images.append(_image(data))
                piece = f"[image {len(images)}]"
            case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as blob) if (
                blob.mime_type in _IMAGE_TYPES
            ):
                images.append(_image(blob.blob))
                piece = f"{_name(blob.uri, workspace)} [image {len(images)}]"
            case schema.EmbeddedResourceContentBlock():
                piece, content = _name(block.resource.uri, workspace), _content(block.resource)
                fence = fence_for(content)
                attached.append(f"\n\n{piece}, as attached in the editor:\n{fence}\n{content}\n{fence}")
            case _:
                raise UsageError(
                    f"Interlock takes no {block.type} in a prompt. Send it again with text, files and images only."
                )
        if typed and piece[:1].strip() and typed[-1][-1:].strip():
            typed.append("\n" if after_text and block.type == "text" else " ")
        typed.append(piece)
        after_text = block.type == "text"
    return Message("".join(typed), "".join(attached), images)


def _image(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise UsageError("An image in the prompt is not valid base64. Attach it again.") from None


def _name(uri: str, workspace: Path) -> str:
    """A file of the workspace goes by the path that the model's tools take."""
    if not uri.startswith("file:///"):
        return uri
    address, mark, lines = uri.removeprefix("file://").partition("#")
    path = Path(unquote(address.partition("?")[0]))
    if not path.is_relative_to(workspace) and "\0" not in str(path):
        path = Path(os.path.realpath(path.parent), path.name)
    return shlex.quote(str(path.relative_to(workspace) if path.is_relative_to(workspace) else path)) + mark + lines


def _content(resource: schema.TextResourceContents | schema.BlobResourceContents) -> str:
    if isinstance(resource, schema.TextResourceContents):
        return resource.text
    try:
        return base64.b64decode(resource.blob).decode()
    except ValueError:
        raise UsageError(f"{resource.uri[:200]!r} is not text. Send the prompt again without it.") from None


def server_table(servers: Sequence[Server]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for server in servers:
        if server.name in table:
            raise UsageError(f"Two MCP servers are named {server.name[:80]!r}. Rename one in the editor's settings.")
        match server:
            case schema.McpServerStdio():
                env = {variable.name: variable.value for variable in server.env}
                table[server.name] = {"command": server.command, "args": server.args, "env": env}
            case schema.HttpMcpServer() | schema.SseMcpServer():
                headers = {header.name: header.value for header in server.headers}
                table[server.name] = {"type": server.type, "url": server.url, "headers": headers}
            case schema.AcpMcpServer():
                table[server.name] = {"type": server.type}  # left out with a notice, like any entry that cannot work
    return table
