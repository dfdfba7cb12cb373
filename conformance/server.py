"""A scripted model server on loopback. Its ledger of what it served is the truth."""

import contextlib
import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Json = dict[str, Any]


@dataclass
class Charge:
    """One billed request. The four token counts do not overlap."""

    response_id: str
    model: str
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost_usd: float
    request: Json = field(repr=False)  # the body that the agent sent


@dataclass
class Response:
    """An HTTP response. A body that is not a dict is streamed as server-sent events."""

    body: Json | Iterable[Json]
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


class Server:
    """A subclass speaks one API: it implements `respond`, and fills the ledger as it goes."""

    def __init__(self) -> None:
        self.requests: list[Json] = []  # every body, also those that were answered with an error
        self.charges: list[Charge] = []
        self.outcomes: list[tuple[str, str | None]] = []  # each tool called, and how it must end
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _handler_for(self))
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def respond(self, path: str, request: Json) -> Response:
        """Answer one POST. Calls never overlap, but a streamed body is consumed afterwards."""
        raise NotImplementedError

    def receive(self, path: str, request: Json) -> Response:
        with self._lock:
            self.requests.append(request)
            return self.respond(path, request)

    def __enter__(self) -> Self:
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.shutdown()
        self._http.server_close()


def _handler_for(server: Server) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with contextlib.suppress(ConnectionError):  # an interrupted agent hangs up
                self._send(server.receive(self.path, request))

        def do_GET(self) -> None:
            self._send(Response({}, status=404))

        def _send(self, response: Response) -> None:
            body = response.body
            self.send_response(response.status)
            content_type = "application/json" if isinstance(body, dict) else "text/event-stream"
            for name, value in {"Content-Type": content_type, **response.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            if isinstance(body, dict):
                self.wfile.write(json.dumps(body).encode())
                return
            for event in body:
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return Handler
