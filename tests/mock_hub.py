"""A Hugging Face hub on 127.0.0.1, for the real client library to talk to."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

from mi_fast.runtime import hub

_INFO = re.compile(r"/api/models/(?P<name>[^/]+/[^/]+)/revision/(?P<revision>.+)")
_FILE = re.compile(r"/(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.answer(self.command, unquote(urlsplit(self.path).path))
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.revisions = {}  # By model, then by branch or commit: the commit and its files.
        self.gated = set()
        self.status = None  # Every request gets this, if it is set.
        self.downloads = []

    def push(self, name, files, branch="main"):
        """`files` is a folder, or bytes by name. Returns the commit."""
        if not isinstance(files, dict):
            files = {file.name: file.read_bytes() for file in files.iterdir()}
        commit = hashlib.sha1(b"".join(key.encode() + files[key] for key in sorted(files))).hexdigest()
        self.revisions.setdefault(name, {}).update(dict.fromkeys((branch, commit), (commit, files)))
        return commit

    def stop(self):
        self.shutdown()
        self.server_close()

    def answer(self, method, path):
        asked = _INFO.fullmatch(path) or _FILE.fullmatch(path)
        if self.status or not asked:
            return self.status or 404, {}, b""
        if asked["name"] not in self.revisions:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if asked["revision"] not in self.revisions[asked["name"]]:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        commit, files = self.revisions[asked["name"]][asked["revision"]]
        if asked.re is _INFO:
            info = {"id": asked["name"], "sha": commit, "siblings": [{"rfilename": file} for file in files]}
            return 200, {}, json.dumps(info).encode()
        if asked["name"] in self.gated:
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if asked["file"] not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        if method == "GET":
            self.downloads.append(asked["file"])
        content = files[asked["file"]]
        return 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}, content


def as_a_new_process():
    """A process asks only once which commit a name stands for."""
    hub._snapshot.cache_clear()


@contextmanager
def mock_hub(monkeypatch, cache):
    """This process and its children use it, with `cache` as their cache."""
    server = MockHub()
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    for variable, value in {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(cache), "NO_PROXY": "127.0.0.1"}.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    as_a_new_process()
    try:
        yield server
    finally:
        server.stop()
        as_a_new_process()
