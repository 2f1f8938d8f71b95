"""Real servers on loopback, and the public data files."""

import email
import email.policy
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

import fairmon  # noqa: F401 - turns the dependencies' telemetry off before they are imported
from tests.support import ROOT, free_port, mlflow_running, unavailable

for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_PROFILE"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def shared_data():
    def find(name):
        path = Path(os.environ.get("FAIRMON_TEST_DATA", ROOT.parent / "shared" / "data")) / name
        if not path.exists():
            unavailable(f"{name} is not in the folder that FAIRMON_TEST_DATA names")
        return path

    return find


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    port = free_port()
    with mlflow_running(tmp_path_factory.mktemp("mlflow"), port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def webhook():
    """An HTTP server that keeps what it is sent. Paths in `down` answer 503."""
    hook = SimpleNamespace(messages=[], gets=[], down=set())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(hook.messages, message | {"path": self.path})

        def do_GET(self):
            self.answer(hook.gets, self.path)

        def answer(self, kept, item):
            if self.path not in hook.down:
                kept.append(item)
            self.send_response(503 if self.path in hook.down else 200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hook.host = f"127.0.0.1:{server.server_port}"
        hook.url = f"json://{hook.host}/"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield hook
        server.shutdown()


@pytest.fixture
def smtp():
    from aiosmtpd.controller import Controller

    inbox = SimpleNamespace(messages=[])

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            inbox.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    controller = Controller(Handler(), hostname="127.0.0.1", port=free_port(), server_hostname="localhost")
    controller.start()
    inbox.url = f"mailto://127.0.0.1:{controller.port}?from=monitor@example.com&to=risk@example.com"
    yield inbox
    controller.stop()
