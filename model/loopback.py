"""A real Chat Completions server on 127.0.0.1 that plays a script."""

import contextlib
import json
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self, cast

from ..domain.messages import Reply
from .strict import fault_in

Body = dict[str, Any]


@dataclass(frozen=True)
class Failure:
    """An HTTP error with a body in OpenAI's shape."""

    status: int
    message: str = "scripted failure"
    headers: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Raw:
    """Exactly these bytes as the response's body."""

    content: bytes
    status: int = 200
    content_type: str = "text/event-stream"


@dataclass(frozen=True)
class Held:
    """Sends nothing until `release` is set or `limit_s` has passed, then plays `step`."""

    step: "Step"
    limit_s: float = 60
    release: threading.Event = field(default_factory=threading.Event)
    hung_up: threading.Event = field(default_factory=threading.Event)
    """Set if the client closed the connection while it was held."""


Step = Reply | Failure | Raw | Held | Callable[[Body], "Step"]


class ScriptedEndpoint:
    """Serves one step per request while its `with` block lasts, and refuses what a strict provider would."""

    def __init__(
        self, *steps: Step, default: Step | None = None, record: bool = True, models: list[str] | None = None
    ) -> None:
        """`default` plays whenever the script is empty. Without `models`, there is no `/models`."""
        self.requests: list[Body] = []
        self.headers: list[dict[str, str]] = []
        """The headers of each request, by lower-case name."""
        self.faults: list[str] = []
        """Why requests were refused: an invalid history, or the end of the script."""
        self.count = 0
        """How many requests arrived, recorded or not."""
        self.models = models
        self._steps = deque(steps)
        self._default = default
        self._record = record
        self._arrived = threading.Condition()

    def __enter__(self) -> Self:
        self._server = _Server(self)
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._thread.join()
        self._server.hang_up()
        self._server.server_close()

    @property
    def url(self) -> str:
        """The base URL, for `OPENAI_BASE_URL`."""
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    def will(self, *steps: Step) -> Self:
        """Adds steps to the end of the script."""
        self._steps.extend(steps)
        return self

    def results(self, i: int = -1) -> list[str]:
        """The texts of the results in request `i`."""
        return [message["content"] for message in self.requests[i]["messages"] if message["role"] == "tool"]

    def heard(self, i: int = -1) -> str:
        """All that the user and the tools said in request `i`."""
        return "\n".join(m["content"] for m in self.requests[i]["messages"] if m["role"] in ("user", "tool"))

    def wait_for_requests(self, n: int, timeout: float = 60) -> None:
        """Returns once `n` requests have arrived in all. Raises `TimeoutError`."""
        with self._arrived:
            if not self._arrived.wait_for(lambda: self.count >= n, timeout):
                raise TimeoutError(f"{self.count} of {n} requests arrived in {timeout:g} s")

    def take(self, body: Body, headers: dict[str, str]) -> tuple[int, Step]:
        """Records a request, and gives its number and the step that answers it."""
        fault = fault_in(body)
        with self._arrived:
            self.count += 1
            if self._record:
                self.requests.append(body)
                self.headers.append(headers)
            self._arrived.notify_all()
            step = None if fault else self._steps.popleft() if self._steps else self._default
            if step is None:
                self.faults.append(f"request {self.count}: {fault or 'the script has ended'}")
                step = Failure(400, self.faults[-1])
            return self.count, step


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, script: ScriptedEndpoint) -> None:
        self.script = script
        self.connections: set[socket.socket] = set()
        self.closing = False
        super().__init__(("127.0.0.1", 0), _Handler)

    def server_bind(self) -> None:
        # The base class would look the address up in the DNS.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def hang_up(self) -> None:
        self.closing = True
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    @property
    def _server(self) -> _Server:
        return cast(_Server, self.server)

    def handle(self) -> None:
        self._server.connections.add(self.connection)
        try:
            with contextlib.suppress(ConnectionError):
                super().handle()
        finally:
            self._server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps standard error for the program under test."""

    def do_GET(self) -> None:
        models = self._server.script.models
        if models is None or self.path != "/v1/models":
            return self._fail(Failure(404, "not found"))
        return self._send(200, "application/json", json.dumps({"data": [{"id": name} for name in models]}).encode())

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionAbortedError  # a client that was stopped while it sent has made no request
        if self.path.partition("?")[0] != "/v1/chat/completions":
            return self._fail(Failure(404, "not found"))
        try:
            body: Body = json.loads(content)
        except ValueError:
            body = {}
        number, step = self._server.script.take(body, {k.lower(): v for k, v in self.headers.items()})
        return self._play(step, body, number)

    def _play(self, step: Step, body: Body, number: int) -> None:
        match step:
            case Reply():
                events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in _chunks(step, body["model"], number))
                self._send(200, "text/event-stream", f"{events}data: [DONE]\n\n".encode())
            case Failure():
                self._fail(step)
            case Raw():
                self._send(step.status, step.content_type, step.content)
            case Held():
                self._hold(step)
                self._play(step.step, body, number)
            case _:
                self._play(self._ask(step, body, number), body, number)

    def _ask(self, step: Callable[[Body], Step], body: Body, number: int) -> Step:
        try:
            return step(body)
        except Exception as error:
            fault = f"request {number}: the step raised {error!r}"
            self._server.script.faults.append(fault)
            return Failure(400, fault)

    def _hold(self, held: Held) -> None:
        deadline = time.monotonic() + held.limit_s
        watch = select.poll()
        watch.register(self.connection, select.POLLIN)
        while not held.release.wait(0.005) and time.monotonic() < deadline:
            # A client that waits for its response sends nothing, so anything readable is the end.
            if watch.poll(0):
                if not self._server.closing:
                    held.hung_up.set()
                raise ConnectionAbortedError

    def _fail(self, failure: Failure) -> None:
        content = json.dumps({"error": {"message": failure.message}}).encode()
        self._send(failure.status, "application/json", content, failure.headers)

    def _send(self, status: int, content_type: str, content: bytes, more: Mapping[str, str] | None = None) -> None:
        headers = {"Content-Type": content_type, "Content-Length": len(content), **(more or {})}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.wfile.write(f"HTTP/1.1 {status} Scripted\r\n{lines}\r\n".encode() + content)


def _chunks(reply: Reply, model: str, number: int) -> Iterator[Body]:
    head: Body = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 0, "model": model}

    def chunk(delta: Body, finish: str | None = None) -> Body:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant", "content": reply.text, **reply.extras})
    for index, call in enumerate(reply.calls):
        function = {"name": call.tool, "arguments": call.arguments}
        call_id = call.provider_id or f"call_{number}_{index}"
        whole = {"index": index, "id": call_id, "type": "function", "function": function, **call.extras}
        yield chunk({"tool_calls": [whole]})
    cut_off = reply.cut_off or any(call.cut_off for call in reply.calls)
    yield chunk({}, "length" if cut_off else "tool_calls" if reply.calls else "stop")
    usage = {
        "prompt_tokens": reply.usage.input_tokens,
        "completion_tokens": reply.usage.output_tokens,
        "total_tokens": reply.usage.input_tokens + reply.usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.usage.cached_tokens},
    }
    yield {**head, "choices": [], "usage": usage}
