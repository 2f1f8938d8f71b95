"""Real servers on loopback, and the public data files."""

import email
import email.policy
import gc
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import fairmon  # noqa: F401 - turns the dependencies' telemetry off before they are imported
from tests.support import ROOT, free_port, mlflow_running, unavailable, webhook_running

for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_PROFILE"):
    os.environ.pop(name, None)

# The tests start hundreds of Python processes. Each would compile its imports afresh, and start a BLAS thread per core.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# These take a minute or more each. Begun last, one would keep a worker busy long after the others had finished.
_LONG_FILES = {f"test_{name}.py" for name in ("engines", "faults", "flows", "manual", "older_mlflow", "replay")}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in _LONG_FILES)


def pytest_collection_finish():
    """MLflow, Prefect and the rest leave a million objects, which each full collection would look through again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _one_empty_mlflow_store(tmp_path_factory):
    """MLflow takes seconds to migrate a new store. So within this process it makes one, and the others are copies."""
    from fairmon.publish.mlflow import embedded

    create, first = embedded._create, tmp_path_factory.mktemp("empty") / "mlflow.db"

    def copy(path, artifacts):
        if not first.exists():
            create(first, artifacts)
        path.with_suffix(".db-journal").unlink(missing_ok=True)
        embedded._follow_move(shutil.copy(first, path), artifacts)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embedded, "_create", copy)
        yield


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
    with webhook_running() as hook:
        yield hook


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
