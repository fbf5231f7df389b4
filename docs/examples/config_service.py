"""A small HTTP config service on loopback, for the tools in `config_tools.py`.

    python docs/examples/config_service.py [PORT]

It has what a service needs for a truthful Stop: the client names each operation, and can cancel it or look it up
by that name, and a write can be made conditional on a version.

    GET    /settings          {name: {"value": ..., "version": ...}}
    PUT    /operations/ID     {"name", "value", "if_version"?}; answers once the operation has ended
    GET    /operations/ID     {"state": "pending" | "applied" | "refused", "before"?, "version"?}
    DELETE /operations/ID     cancels it, unless it has been applied
"""

import json
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self


class ConfigService(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings = {name: {"value": 10, "version": 1} for name in ("a", "b", "c")}
        self.operations: dict[str, dict[str, Any]] = {}
        self.received: list[str] = []
        """The id of every write that arrived."""
        self.before_applying: Callable[[str], object] = lambda name: None
        self.before_replying: Callable[[str], object] = lambda name: None
        """Both get the setting's name. Block in one to make the service slow at that point."""
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def values(self) -> dict[str, int]:
        return {name: setting["value"] for name, setting in self.settings.items()}

    def write(self, operation: str, name: str, value: int, if_version: int | None = None) -> dict[str, Any]:
        self.received.append(operation)
        record = self.operations.setdefault(operation, {"state": "pending"})
        self.before_applying(name)
        with self._lock:
            setting = self.settings.get(name)
            if record["state"] != "pending":
                return record
            if setting is None or if_version not in (None, setting["version"]):
                record.update(state="refused", why=f"{name} has changed since" if setting else f"no setting {name}")
                return record
            self.settings[name] = {"value": value, "version": setting["version"] + 1}
            record.update(state="applied", before=setting["value"], version=setting["version"] + 1)
        self.before_replying(name)
        return record

    def cancel(self, operation: str) -> dict[str, Any]:
        """An id that has not arrived yet is refused in advance, so that a delayed request cannot apply it later."""
        with self._lock:
            record = self.operations.setdefault(operation, {"state": "pending"})
            if record["state"] == "pending":
                record.update(state="refused", why="it was cancelled")
        return record


class _Handler(BaseHTTPRequestHandler):
    server: ConfigService

    def do_GET(self) -> None:
        if self.path == "/settings":
            self._reply(self.server.settings)
        else:
            self._reply(self.server.operations.get(self._operation(), {"state": "pending"}))

    def do_PUT(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._reply(self.server.write(self._operation(), **body))

    def do_DELETE(self) -> None:
        self._reply(self.server.cancel(self._operation()))

    def _operation(self) -> str:
        return self.path.removeprefix("/operations/")

    def _reply(self, value: object) -> None:
        content = json.dumps(value).encode()
        with suppress(OSError):  # the client has hung up, which does not undo anything here
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    service = ConfigService(int(sys.argv[1]) if sys.argv[1:] else 8099)
    service.before_applying = lambda name: time.sleep(3)
    print(f"Each write takes 3 s, so that there is time to press Stop.\nexport CONFIG_SERVICE={service.url}")
    with suppress(KeyboardInterrupt):
        service.serve_forever()
