"""The benchmarks' sources, a loopback server that offers them, and made-up archives."""

import hashlib
import io
import tarfile
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files

import pytest
import yaml

from knowprobe.data.source import Source
from knowprobe.errors import KnowprobeError

COMMIT = "1f" * 20
PINNED = {
    name: source
    for package in ("knowprobe.probes", "knowprobe.tasks")
    for file in files(package).glob("*/definition.yaml")
    for name, source in yaml.safe_load(file.read_bytes()).get("downloads", {}).items()
}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.files.get(self.path)
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        # The Hub's library needs these two.
        self.send_header("ETag", f'"{sha256(body)}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()

    def do_GET(self):
        self.server.requests[self.path] += 1
        self.do_HEAD()
        self.wfile.write(self.server.files.get(self.path, b"")[: self.server.cut])

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.cut = {}, Counter(), None

    def offer(self, name, body, **changes):
        """The source of that name, with its address moved to this server."""
        path = "/" + Source(**PINNED[name]).file_name
        self.files[path] = body
        return Source(**PINNED[name] | {"url": f"http://127.0.0.1:{self.server_port}{path}"} | changes)

    def stop(self):
        self.shutdown()
        self.server_close()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def tar_of(members):
    """A string in place of a member's bytes makes it a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def zip_of(members, top="repository-0123abc/"):
    """An archive like GitHub's: everything lies in one folder, beside files that are not data."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {"docs/": b"", "README.md": b"Read me", **members}.items():
            archive.writestr(top + name, content)
    return buffer.getvalue()


def content_of(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file() and file.name != ".knowprobe-lock"
    }


def refusal(call, *arguments):
    with pytest.raises(KnowprobeError) as caught:
        call(*arguments)
    return str(caught.value)
