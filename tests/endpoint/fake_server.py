"""A chat-completions server on 127.0.0.1 that does whatever a test tells it to, faults included."""

import base64
import io
import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from PIL import Image

HANG_UP = object()


class Raw(NamedTuple):
    status: int
    body: object = ""
    headers: dict | None = None


class Seen(NamedTuple):
    number: int
    path: str
    authorization: str | None
    body: dict
    time: float
    in_flight: int

    @property
    def prompt(self):
        content = self.body["messages"][0]["content"]
        return content if isinstance(content, str) else content[-1]["text"]

    @property
    def picture_bytes(self):
        uri = self.body["messages"][0]["content"][0]["image_url"]["url"]
        return base64.b64decode(uri.partition(",")[2])

    @property
    def picture(self):
        return Image.open(io.BytesIO(self.picture_bytes))


def completion(content, finish_reason="stop"):
    return Raw(200, {"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.in_flight += 1
            seen = Seen(
                number=len(server.seen),
                path=self.path,
                authorization=self.headers["Authorization"],
                body=body,
                time=time.monotonic(),
                in_flight=server.in_flight,
            )
            server.seen.append(seen)
        reply = server.reply(seen)
        with server.lock:
            server.in_flight -= 1
        if reply is HANG_UP:
            self.close_connection = True
            return
        status, body, headers = completion(reply) if isinstance(reply, str) else reply
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        with suppress(ConnectionError):  # The client has given up.
            super().handle()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def serving(reply=lambda seen: "yes"):
    """`reply` takes a `Seen`, and gives text, a `Raw` or `HANG_UP`. It can be replaced on the server."""
    server = _Server(("127.0.0.1", 0), _Handler)
    server.reply = reply
    server.seen = []
    server.in_flight = 0
    server.lock = threading.Lock()
    server.url = f"http://127.0.0.1:{server.server_port}/v1"
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
